// SPDX-License-Identifier: GPL-2.0

//! Apple's extensions: the AAPL create context, and the formats of a Mac's metadata.

pub mod double;
pub mod finder;
pub mod netatalk;

use crate::{
    wire::{put_counted, view, Sink, U32, U64},
    Result,
};

pub const INFO_STREAM: &str = "AFP_AfpInfo";
pub const FORK_STREAM: &str = "AFP_Resource";
const SERVER_QUERY: u32 = 1;
const FULL_SYNC: u64 = 4;

flags! {
    /// The extensions that a client or the server supports.
    pub struct Capabilities: u64 {
        READ_DIR_ATTR = 0x1,
        COPYFILE = 0x2,
        UNIX_BASED = 0x4,
        NFS_ACE = 0x8,
    }
}

flags! {
    /// The parts of the answer that a query asks for.
    struct Parts: u64 {
        SERVER = 0x1,
        VOLUME = 0x2,
        MODEL = 0x4,
    }
}

/// A client's AAPL create context, which asks what the server supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    parts: Parts,
    pub client: Capabilities,
}

/// The facts about the server with which a query is answered.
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
