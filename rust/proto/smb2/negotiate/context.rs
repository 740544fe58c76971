// SPDX-License-Identifier: GPL-2.0

//! The negotiate contexts of SMB 3.1.1 (MS-SMB2 2.2.3.1, 3.3.5.4).

use super::Request;
use crate::{
    compression, posix,
    wire::{self, Sink, U16, U32},
    Result, Status,
};
use zerocopy::IntoBytes;

const PREAUTH_INTEGRITY: u16 = 1;
const ENCRYPTION: u16 = 2;
const COMPRESSION: u16 = 3;
const RDMA_TRANSFORM: u16 = 7;
const SIGNING: u16 = 8;
const POSIX: u16 = 0x100;
const SHA_512: u16 = 1;

/// An encryption algorithm, numbered by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cipher {
    Aes128Ccm = 1,
    Aes128Gcm = 2,
    Aes256Ccm = 3,
    Aes256Gcm = 4,
}

impl Cipher {
    const ALL: [Self; 4] = [
        Self::Aes128Ccm,
        Self::Aes128Gcm,
        Self::Aes256Ccm,
        Self::Aes256Gcm,
    ];

    #[inline]
    pub fn id(self) -> u16 {
        self as u16
    }

    pub fn is_gcm(self) -> bool {
        matches!(self, Self::Aes128Gcm | Self::Aes256Gcm)
    }

    pub fn key_len(self) -> usize {
        match self {
            Self::Aes128Ccm | Self::Aes128Gcm => 16,
            Self::Aes256Ccm | Self::Aes256Gcm => 32,
        }
    }
}

/// A signing algorithm, numbered by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SigningAlgorithm {
    HmacSha256 = 0,
    AesCmac = 1,
    AesGmac = 2,
}

impl SigningAlgorithm {
    const ALL: [Self; 3] = [Self::HmacSha256, Self::AesCmac, Self::AesGmac];

    #[inline]
    pub fn id(self) -> u16 {
        self as u16
    }

    /// Whether one key may sign on several connections, as it does while a channel is bound
    /// (MS-SMB2 3.2.4.1.1). GMAC's nonce is the message id, which each connection counts from 0.
    pub fn allows_binding(self) -> bool {
        self != Self::AesGmac
    }
}

/// The algorithms that the administrator permits. Bit N stands for the id N.
#[derive(Clone, Copy)]
pub struct Allowed {
    pub signing: u32,
    pub ciphers: u32,
    pub compression: bool,
    /// Whether the client may bind further channels to its sessions.
    pub multichannel: bool,
}

impl Allowed {
    pub fn signing(self, algorithm: SigningAlgorithm) -> bool {
        self.signing & (1 << algorithm.id()) != 0
    }

    pub fn cipher(self, cipher: Cipher) -> bool {
        self.ciphers & (1 << cipher.id()) != 0
    }
}

flags! {
    /// The ways to protect data that moves by RDMA. A bit's value is also its id.
    pub struct RdmaTransforms: u16 {
        ENCRYPTION = 1,
        SIGNING = 2,
    }
}

wire_struct! {
    /// The start of every negotiate context.
    struct ContextHeader {
        context_type: U16,
        data_length: U16,
        reserved: U32,
    }
}

/// The server's choices. Each is `Some` if the client's context is to be answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contexts {
    pub cipher: Option<Option<Cipher>>,
    pub signing: Option<SigningAlgorithm>,
    pub rdma_transforms: Option<RdmaTransforms>,
    pub compression: Option<compression::Algorithms>,
    pub posix: bool,
}

/// The ids of a context that starts with their count and has them at `offset`.
fn ids(data: &[u8], offset: usize) -> Result<impl Iterator<Item = u16> + '_> {
    let count = wire::view::<U16>(data)?.get();
    let list = data.get(offset..).filter(|_| count != 0);
    let list = wire::array::<U16>(list.ok_or(Status::INVALID_PARAMETER)?, count.into())?.0;
    Ok(list.iter().map(|id| id.get()))
}

impl Contexts {
    /// Takes the client's first choice of each kind, but GMAC last where channels may be bound.
    pub fn choose(request: &Request, message: &[u8], allowed: Allowed) -> Result<Self> {
        let (mut chosen, mut seen) = (Self::default(), 0u16);
        let mut offset = wire::to_usize(request.context_offset);
        for _ in 0..request.context_count.get() {
            let (header, rest) =
                wire::split::<ContextHeader>(message.get(offset..).unwrap_or(&[]))?;
            let data = wire::field(rest, 0u32, header.data_length.get())?;
            let kind = header.context_type.get();
            if let PREAUTH_INTEGRITY | ENCRYPTION | COMPRESSION | RDMA_TRANSFORM | SIGNING = kind {
                if seen & (1 << kind) != 0 {
                    return Err(Status::INVALID_PARAMETER);
                }
                seen |= 1 << kind;
            }
            chosen.take(kind, data, allowed)?;
            let len = size_of_val(header).saturating_add(data.len().next_multiple_of(8));
            offset = offset.saturating_add(len);
        }
        if seen & (1 << PREAUTH_INTEGRITY) == 0 {
            return Err(Status::INVALID_PARAMETER);
        }
        Ok(chosen)
    }

    fn take(&mut self, kind: u16, data: &[u8], allowed: Allowed) -> Result {
        let may_encrypt = Cipher::ALL.into_iter().any(|it| allowed.cipher(it));
        match kind {
            PREAUTH_INTEGRITY if !ids(data, 4)?.any(|id| id == SHA_512) => {
                return Err(Status::SMB_NO_PREAUTH_INTEGRITY_HASH_OVERLAP);
            }
            ENCRYPTION if may_encrypt => {
                let known = |id| Cipher::ALL.into_iter().find(|cipher| cipher.id() == id);
                let mut offered = ids(data, 2)?.filter_map(known);
                self.cipher = Some(offered.find(|&it| allowed.cipher(it)));
            }
            SIGNING => {
                let known = |id| SigningAlgorithm::ALL.into_iter().find(|it| it.id() == id);
                let offered = ids(data, 2)?.filter_map(known);
                let common = offered.filter(|&it| allowed.signing(it));
                let best = common.min_by_key(|it| allowed.multichannel && !it.allows_binding());
                self.signing = Some(best.unwrap_or(SigningAlgorithm::AesCmac));
            }
            COMPRESSION if allowed.compression => {
                let rank = |wanted| Ok::<_, Status>(ids(data, 8)?.position(|id| id == wanted));
                let (lz77, pattern) = (rank(compression::LZ77)?, rank(compression::PATTERN_V1)?);
                let chained = wire::view::<[U32; 2]>(data)?[1].get() & 1 != 0;
                self.compression = Some(compression::Algorithms {
                    lz77: lz77.is_some(),
                    pattern: pattern.is_some(),
                    pattern_first: pattern.is_some() && pattern < lz77,
                    chained,
                });
            }
            POSIX => self.posix |= data == posix::TAG,
            RDMA_TRANSFORM => {
                let common = ids(data, 8)?.map(RdmaTransforms).filter(|&id| {
                    id == RdmaTransforms::SIGNING || id == RdmaTransforms::ENCRYPTION && may_encrypt
                });
                self.rdma_transforms =
                    Some(common.fold(RdmaTransforms::NONE, RdmaTransforms::with));
            }
            _ => {}
        }
        Ok(())
    }

    /// Appends the reply's contexts, and returns their count.
    pub fn encode(&self, salt: &[u8; 32], sink: &mut impl Sink) -> Result<u16> {
        let mut count = 0u16;
        let mut put = |kind: u16, words: &[u16], tail: &[u8]| {
            count = count.saturating_add(1);
            sink.align(8)?;
            sink.put_value(&ContextHeader {
                context_type: kind.into(),
                data_length: U16::new(wire::narrow(size_of_val(words).saturating_add(tail.len()))?),
                reserved: U32::ZERO,
            })?;
            let mut words = words.iter().map(|&word| U16::new(word));
            words.try_for_each(|word| sink.put(word.as_bytes()))?;
            sink.put(tail)
        };
        put(PREAUTH_INTEGRITY, &[1, 32, SHA_512], salt)?;
        if let Some(cipher) = self.cipher {
            put(ENCRYPTION, &[1, cipher.map_or(0, Cipher::id)], &[])?;
        }
        if let Some(algorithms) = self.compression {
            let ids: &[u16] = match (algorithms.lz77, algorithms.pattern) {
                (true, true) if algorithms.pattern_first => {
                    &[compression::PATTERN_V1, compression::LZ77]
                }
                (true, true) => &[compression::LZ77, compression::PATTERN_V1],
                (true, false) => &[compression::LZ77],
                (false, true) => &[compression::PATTERN_V1],
                (false, false) => &[0],
            };
            let mut words = [
                wire::narrow(ids.len())?,
                0,
                algorithms.chained.into(),
                0,
                0,
                0,
            ];
            words
                .iter_mut()
                .skip(4)
                .zip(ids)
                .for_each(|(word, id)| *word = *id);
            put(
                COMPRESSION,
                words.get(..ids.len().saturating_add(4)).unwrap_or(&words),
                &[],
            )?;
        }
        if self.posix {
            put(POSIX, &[], posix::TAG)?;
        }
        match self.rdma_transforms {
            None => {}
            Some(RdmaTransforms(one @ 0..=2)) => put(RDMA_TRANSFORM, &[1, 0, 0, 0, one], &[])?,
            Some(_) => put(RDMA_TRANSFORM, &[2, 0, 0, 0, 1, 2], &[])?,
        }
        if let Some(algorithm) = self.signing {
            put(SIGNING, &[1, algorithm.id()], &[])?;
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL_BUT_AES_128_CCM: Allowed = Allowed {
        signing: u32::MAX,
        ciphers: !0b10,
        compression: true,
        multichannel: false,
    };
    const PREAUTH: (u16, &[u16]) = (PREAUTH_INTEGRITY, &[1, 0, SHA_512]);

    fn parse(count: u16, message: &[u8]) -> Result<Contexts> {
        let request = Request {
            context_count: count.into(),
            ..Request::default()
        };
        Contexts::choose(&request, message, ALL_BUT_AES_128_CCM)
    }

    fn choose(contexts: &[(u16, &[u16])]) -> Result<Contexts> {
        let mut message = Vec::new();
        for (kind, words) in contexts {
            message.align(8).unwrap();
            let all = [&[*kind, 2 * words.len() as u16, 0, 0], *words].concat();
            message.extend(all.iter().flat_map(|word| word.to_le_bytes()));
        }
        parse(contexts.len() as u16, &message)
    }

    #[test]
    fn follows_the_clients_order_and_round_trips() {
        let chosen = choose(&[
            PREAUTH,
            (5, &[65]),
            (ENCRYPTION, &[4, 9, 1, 4, 2]),
            (SIGNING, &[3, 2, 1, 0]),
            (RDMA_TRANSFORM, &[2, 0, 0, 0, 2, 1]),
            (COMPRESSION, &[3, 0, 1, 0, 4, 3, 2]),
        ]);
        let expected = Contexts {
            cipher: Some(Some(Cipher::Aes256Gcm)),
            signing: Some(SigningAlgorithm::AesGmac),
            rdma_transforms: Some(RdmaTransforms(3)),
            compression: Some(compression::Algorithms {
                lz77: true,
                pattern: true,
                pattern_first: true,
                chained: true,
            }),
            posix: false,
        };
        assert_eq!(chosen, Ok(expected));
        let mut reply = Vec::new();
        let count = expected.encode(&[7; 32], &mut reply).unwrap();
        assert_eq!((count, parse(count, &reply)), (5, Ok(expected)));
    }

    #[test]
    fn gmac_comes_last_where_channels_may_be_bound() {
        let allowed = Allowed {
            multichannel: true,
            ..ALL_BUT_AES_128_CCM
        };
        let chosen = |words: &[u16]| {
            let mut contexts = Contexts::default();
            contexts.take(SIGNING, words.as_bytes(), allowed).unwrap();
            contexts.signing.unwrap()
        };
        assert_eq!(chosen(&[3, 2, 1, 0]), SigningAlgorithm::AesCmac);
        assert_eq!(chosen(&[2, 2, 0]), SigningAlgorithm::HmacSha256);
        assert_eq!(chosen(&[1, 2]), SigningAlgorithm::AesGmac);
    }

    #[test]
    fn answers_contexts_with_nothing_in_common() {
        let unknown: &[u16] = &[1, 9, 0, 0, 3];
        let kinds = [ENCRYPTION, SIGNING, RDMA_TRANSFORM].map(|kind| (kind, unknown));
        let expected = Contexts {
            cipher: Some(None),
            signing: Some(SigningAlgorithm::AesCmac),
            rdma_transforms: Some(RdmaTransforms::NONE),
            ..Contexts::default()
        };
        assert_eq!(choose(&[&[PREAUTH], &kinds[..]].concat()), Ok(expected));
    }

    #[test]
    fn refuses_missing_repeated_and_short_contexts() {
        let invalid = Err(Status::INVALID_PARAMETER);
        assert_eq!(choose(&[]), invalid);
        assert_eq!(choose(&[PREAUTH, PREAUTH]), invalid);
        assert_eq!(choose(&[PREAUTH, (SIGNING, &[0])]), invalid);
        assert_eq!(choose(&[PREAUTH, (ENCRYPTION, &[2, 1])]), invalid);
        let no_overlap = Err(Status::SMB_NO_PREAUTH_INTEGRITY_HASH_OVERLAP);
        assert_eq!(choose(&[(PREAUTH_INTEGRITY, &[1, 0, 2])]), no_overlap);
    }
}
