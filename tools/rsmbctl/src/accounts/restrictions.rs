// SPDX-License-Identifier: GPL-2.0

//! Limits on when and from where an account may log on, as Samba keeps them.

use crate::{status::Status, text};
use chrono::{DateTime, Datelike, Timelike, Utc};
use serde::{Deserialize, Serialize};

const INVALID_LOGON_HOURS: Status = Status(0xc000_006f);
const INVALID_WORKSTATION: Status = Status(0xc000_0070);
const PASSWORD_EXPIRED: Status = Status(0xc000_0071);
const ACCOUNT_EXPIRED: Status = Status(0xc000_0193);
const PASSWORD_MUST_CHANGE: Status = Status(0xc000_0224);

/// One bit for each hour of the week in UTC, from the lowest bit, which is Sunday at midnight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogonHours(#[serde(with = "hex")] pub [u8; 21]);

impl LogonHours {
    fn contains(&self, time: DateTime<Utc>) -> bool {
        let hour = (time.weekday().num_days_from_sunday() * 24 + time.hour()) as usize;
        self.0[hour / 8] & (1 << (hour % 8)) != 0
    }
}

/// The limits on one account. Times are seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Restrictions {
    pub expires: Option<i64>,
    /// 0 if the password had to be changed before the next logon.
    pub password_expires: Option<i64>,
    pub logon_hours: Option<LogonHours>,
    /// The names that a client may give for itself. Empty means any.
    pub workstations: Vec<String>,
}

impl Restrictions {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_expired(&self, now: DateTime<Utc>) -> bool {
        self.expires.is_some_and(|end| now.timestamp() > end)
    }

    /// Why a client that knows the password is refused, if it is.
    pub fn refusal(&self, now: DateTime<Utc>, workstation: &str) -> Option<(Status, &'static str)> {
        let is_listed = |name: &String| text::same(name, workstation);
        Some(match (&self.logon_hours, self.password_expires) {
            (Some(hours), _) if !hours.contains(now) => {
                (INVALID_LOGON_HOURS, "outside the logon hours")
            }
            _ if self.has_expired(now) => (ACCOUNT_EXPIRED, "account expired"),
            (_, Some(0)) => (PASSWORD_MUST_CHANGE, "password must be changed"),
            (_, Some(end)) if now.timestamp() > end => (PASSWORD_EXPIRED, "password expired"),
            _ if self.workstations.is_empty() || self.workstations.iter().any(is_listed) => {
                return None;
            }
            _ => (INVALID_WORKSTATION, "not from a listed workstation"),
        })
    }

    /// For an administrator. Empty if there are none.
    pub fn describe(&self) -> String {
        let date = |time| {
            DateTime::from_timestamp(time, 0)
                .unwrap_or_default()
                .date_naive()
        };
        let password = |end| match end {
            0 => "needs a new password".into(),
            end => format!("password expires {}", date(end)),
        };
        let workstations = self.workstations.join(" ");
        let parts = [
            self.expires.map(|end| format!("expires {}", date(end))),
            self.password_expires.map(password),
            self.logon_hours.as_ref().map(|_| "logon hours".into()),
            (!workstations.is_empty()).then(|| format!("only from {workstations}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logon_hours_start_on_sunday_in_utc() {
        let mut monday_at_nine = [0; 21];
        monday_at_nine[4] = 0b10;
        let restrictions = Restrictions {
            logon_hours: Some(LogonHours(monday_at_nine)),
            ..Default::default()
        };
        let admits = |time: &str| restrictions.refusal(time.parse().unwrap(), "").is_none();
        assert!(admits("2024-01-01T09:59:00Z") && admits("2024-01-01T11:00:00+02:00"));
        assert!(!admits("2024-01-01T10:00:00Z") && !admits("2024-01-02T09:00:00Z"));
    }
}
