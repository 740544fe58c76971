// SPDX-License-Identifier: GPL-2.0

//! Apple's extensions: the AAPL create context, and what it adds to listings.

pub mod double;
pub mod finder;

use crate::{
    access::Access,
    filetime::FileTime,
    fscc::{file::put_counted, Attributes, Metadata},
    wire::{view, Sink, U32, U64},
    Result,
};
use finder::FinderInfo;

pub const INFO_STREAM: &str = "AFP_AfpInfo";
pub const FORK_STREAM: &str = "AFP_Resource";
const SERVER_QUERY: u32 = 1;
const FULL_SYNC: u64 = 4;
/// 2000-01-01, from which Apple's dates count.
const EPOCH: i64 = 946_684_800;

flags! {
    pub struct Capabilities: u64 {
        READ_DIR_ATTR = 0x1,
        COPYFILE = 0x2,
        UNIX_BASED = 0x4,
        NFS_ACE = 0x8,
    }
}

flags! {
    struct Parts: u64 {
        SERVER = 0x1,
        VOLUME = 0x2,
        MODEL = 0x4,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    parts: Parts,
    pub client: Capabilities,
}

/// What a query is answered with.
pub struct Server<'a> {
    pub capabilities: Capabilities,
    /// Time Machine uses no volume without it.
    pub full_sync: bool,
    pub model: &'a str,
}

impl Query {
    /// `None` for the context's other commands, which are not answered.
    pub(crate) fn parse(data: &[u8]) -> Option<Self> {
        let [_, parts, client] = view::<[U64; 3]>(data).ok()?.map(U64::get);
        (*view::<U32>(data).ok()? == SERVER_QUERY).then_some(Self {
            parts: Parts(parts) & (Parts::SERVER | Parts::VOLUME | Parts::MODEL),
            client: Capabilities(client),
        })
    }

    pub(crate) fn answer(self, server: &Server<'_>, sink: &mut impl Sink) -> Result {
        sink.put_value(&[SERVER_QUERY.into(), self.parts.0].map(U64::new))?;
        if self.parts.contains(Parts::SERVER) {
            sink.put_value(&U64::new(server.capabilities.0))?;
        }
        if self.parts.contains(Parts::VOLUME) {
            sink.put_value(&U64::new(if server.full_sync { FULL_SYNC } else { 0 }))?;
        }
        if self.parts.contains(Parts::MODEL) {
            sink.put_zeros(4)?;
            put_counted(sink, |sink| sink.put_utf16(server.model))?;
        }
        Ok(())
    }
}

/// What a Mac would otherwise open each listed file for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listed {
    pub access: Access,
    pub fork_size: u64,
    pub finder_info: FinderInfo,
}

impl Listed {
    pub(crate) fn put_as_short_name(&self, metadata: &Metadata, sink: &mut impl Sink) -> Result {
        let (info, is_directory) = (
            &self.finder_info.0,
            metadata.attributes.contains(Attributes::DIRECTORY),
        );
        let added = FileTime(metadata.times.creation.get())
            .to_unix()
            .0
            .saturating_sub(EPOCH);
        sink.put(&[24, 0])?;
        sink.put_value(&U64::new(self.fork_size))?;
        // The type and the creator, the flags, and the extended flags.
        sink.put(if is_directory { &[0; 8] } else { &info[..8] })?;
        sink.put(&info[8..10])?;
        sink.put(&info[24..26])?;
        sink.put(&u32::try_from(added).unwrap_or(0).to_be_bytes())
    }
}

/// The size of a band, from the Info.plist of a sparse bundle.
pub fn band_size(property_list: &[u8]) -> Option<u64> {
    let text = property_list.utf8_chunks().next()?.valid();
    let (_, value) = text.split_once("<key>band-size</key>")?;
    let (digits, _) = value
        .trim_start()
        .strip_prefix("<integer>")?
        .split_once('<')?;
    digits.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_only_the_parts_that_were_asked_for() {
        let server = Server {
            capabilities: Capabilities(15),
            full_sync: true,
            model: "M",
        };
        let answer = |parts: u64| {
            let (request, mut bytes) = ([1, parts, 0].map(u64::to_le_bytes).concat(), Vec::new());
            Query::parse(&request)
                .unwrap()
                .answer(&server, &mut bytes)
                .unwrap();
            bytes[16..].to_vec()
        };
        assert_eq!(answer(2), 4u64.to_le_bytes());
        assert_eq!(answer(0xfc), b"\0\0\0\0\x02\0\0\0M\0");
        assert_eq!(Query::parse(&[2; 24]), None);
    }

    #[test]
    fn finds_the_band_size() {
        assert_eq!(
            band_size(b"<key>band-size</key>\n\t<integer>8192</integer>"),
            Some(8192)
        );
        assert_eq!(
            band_size(b"<key>band-size</key><string/><integer>1</integer>"),
            None
        );
    }
}
