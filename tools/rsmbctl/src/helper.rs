// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl serve`: configures the module, and answers its upcalls until the server stops.

pub mod control;
mod directories;
mod link;
pub mod port;
mod preexec;
mod revoke;
mod upcall;

use crate::{
    accounts::Accounts,
    auth, availability,
    config::Config,
    expiring::lock,
    group::{self, Groups},
    kernel::{settings, Kernel},
    persistent::Records,
    policy::Policy,
    winbind,
    witness::Witness,
    VERSION,
};
use anyhow::{anyhow, bail, Context, Result};
use control::Request;
use link::Link;
use nix::{
    errno::Errno,
    sys::signal::{SigSet, Signal},
};
use std::{
    env,
    path::{self, Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

/// Long enough for an answer that was given under the old settings to have taken effect.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// The running helper.
pub struct Helper {
    link: Arc<Link>,
    config_path: PathBuf,
    accounts_path: PathBuf,
    reloading: Mutex<()>,
    /// Held for the part of a reload that puts the new policy in force, which waits for no client.
    changing: Mutex<()>,
    groups: Groups,
    witness: Witness,
}

impl group::Site for Helper {
    fn records(&self) -> &Records {
        self.link.records()
    }

    fn announce(&self, name: &str, is_served: bool) {
        self.witness.set_served(name, is_served);
    }

    fn without_reload<T>(&self, work: impl FnOnce(&Arc<Policy>) -> T) -> T {
        let _no_change = lock(&self.changing);
        work(&self.link.policy())
    }
}

fn signals() -> SigSet {
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]
        .into_iter()
        .collect()
}

impl Helper {
    /// The server listens when this returns.
    pub fn start(config_path: &Path, accounts_path: &Path) -> Result<Arc<Self>> {
        let (config, warnings) = Config::load(config_path)?;
        eprint!("{warnings}");
        winbind::keep_out_of_nss(config.global.is_member());
        let kernel = Kernel::load()?;
        let before = kernel.server()?;
        if before.version != VERSION {
            bail!(
                "this rsmbctl is version {VERSION}, but the loaded module is version {}; install \
                 both from one release, then run `rsmbctl stop; modprobe -r rsmbd` and start again",
                before.version
            );
        }
        let policy = Arc::new(Policy {
            config,
            accounts: Accounts::read_or_create(accounts_path)?,
        });
        // Threads inherit this, which leaves the signals to `run`.
        signals().thread_block()?;
        crate::log::start_writer();
        let link = Link::start(kernel.0, policy.clone())?;
        let helper = Arc::new(Self {
            witness: Witness::new(policy.clone(), link.throttle()),
            link,
            config_path: path::absolute(config_path)?,
            accounts_path: path::absolute(accounts_path)?,
            reloading: Mutex::default(),
            changing: Mutex::default(),
            groups: Groups::default(),
        });
        helper.configure(&policy)?;
        helper.link.audit.start();
        helper.take_requests().inspect_err(|_| {
            if !before.running {
                let _ = stop();
            }
        })?;
        env::set_current_dir("/")?;
        Ok(helper)
    }

    fn take_requests(self: &Arc<Self>) -> Result<()> {
        let (listener, helper) = (control::Listener::bind()?, self.clone());
        for name in group::sort_out(&self.link.policy().config)? {
            let helper = self.clone();
            thread::spawn(move || {
                if let Err(error) = helper.groups.resume(&*helper, &name) {
                    log!("cannot go on with the group {name}: {error:#}");
                }
            });
        }
        thread::spawn(move || listener.serve(|request| helper.answer(request)));
        // Accounts may have changed just now, and anything may have while no helper ran.
        self.reload(Request::ReloadAccounts).map(drop)
    }

    fn answer(&self, request: Request) -> Result<String> {
        let no_warnings = |()| String::new();
        match request {
            Request::Reload | Request::ReloadAccounts => self.reload(request),
            Request::Witness => Ok(serde_json::to_string(&self.witness.report())?),
            Request::StartGroup(name) => self.groups.start(self, &name).map(no_warnings),
            Request::StopGroup(name) => self.groups.stop(self, &name).map(no_warnings),
        }
    }

    pub fn run(&self) -> Result<()> {
        let global = &self.link.policy().config.global;
        log!(
            "serving as {} on port {}",
            global.netbios_name,
            global.tcp_port.0
        );
        while signals().wait()? == Signal::SIGHUP {
            // It has logged its outcome.
            let _ = self.reload(Request::Reload);
        }
        let stopped = stop().inspect(|()| self.link.audit.finish());
        self.witness.stop();
        stopped
    }

    fn configure(&self, policy: &Policy) -> Result<()> {
        let global = &policy.config.global;
        let settings = settings::server(
            &policy.config,
            &policy.accounts.machine_sid,
            &auth::negotiate_token(global),
        );
        self.link.configure(&settings).map_err(|error| match error.errno {
            Errno::EADDRINUSE => anyhow!(port::explain(global.tcp_port.0)),
            Errno::EBUSY => {
                let pid = Kernel::connect().and_then(|kernel| kernel.server()).ok();
                let pid = pid.and_then(|server| server.helper_pid).map(|pid| format!(" (pid {pid})"));
                anyhow!("another `rsmbctl serve` is running{}; use `rsmbctl reload` or `rsmbctl stop`", pid.unwrap_or_default())
            }
            _ => anyhow!("the module refused the configuration: {error}"),
        })
    }

    /// Applies all of the change or none, and returns the warnings.
    fn reload(&self, request: Request) -> Result<String> {
        let _one_at_a_time = lock(&self.reloading);
        let log = |text: &str| text.lines().for_each(|line| log!("{line}"));
        let changing = lock(&self.changing);
        let prepared = self.prepare(&request).context("nothing was changed");
        let (policy, warnings) = prepared.inspect_err(|error| log(&format!("{error:#}")))?;
        let policy = Arc::new(policy);
        winbind::keep_out_of_nss(policy.config.global.is_member());
        self.link.set_policy(policy.clone());
        drop(changing);
        if let Err(error) = availability::publish(&policy.config) {
            log!("`rsmbctl status` cannot name the shares that are refused: {error:#}");
        }
        // Its keeper has logged each of these.
        let unrestored = self.link.records().serve(&policy);
        let unwitnessed = self.witness.configure(policy.clone());
        if request == Request::Reload {
            log(&format!(
                "{warnings}reloaded {}",
                self.config_path.display()
            ));
        }
        let link = self.link.clone();
        thread::spawn(move || {
            thread::sleep(SETTLING_TIME);
            revoke::sweep(&link.policy())
        });
        let swept = revoke::sweep(&policy)
            .context("the change holds for new connections only; reload again");
        swept
            .inspect_err(|error| log(&format!("{error:#}")))
            .map(|undecided| warnings + &unrestored + &unwitnessed + &undecided)
    }

    /// Does all that can fail; the module's part comes last, and is itself all or nothing.
    fn prepare(&self, request: &Request) -> Result<(Policy, String)> {
        let old = self.link.policy();
        let (config, warnings) = match request {
            Request::Reload => Config::load(&self.config_path)?,
            _ => (old.config.clone(), Default::default()),
        };
        if *request == Request::Reload {
            group::check_reload(&old.config, &config)?;
            self.link.records().check_reload(&config)?;
        }
        let policy = Policy {
            config,
            accounts: Accounts::read_or_create(&self.accounts_path)?,
        };
        self.configure(&policy)?;
        Ok((policy, warnings.to_string()))
    }
}

fn stop() -> Result<()> {
    Kernel::connect()?.stop().context("cannot stop the server")
}
