// SPDX-License-Identifier: GPL-2.0

//! Data that moves by RDMA: its descriptors and transforms (MS-SMBD 2.2.3.1, MS-SMB2 2.2.43).

use super::{negotiate::RdmaTransforms, Dialect};
use crate::{
    wire::{self, Sink, U16, U32, U64},
    Result, Status,
};
use zerocopy::FromBytes;

wire_struct! {
    /// A piece of the client's registered memory.
    pub struct Descriptor {
        pub offset: U64,
        pub token: U32,
        pub length: U32,
    }

    /// SMB2_RDMA_TRANSFORM.
    struct TransformHeader {
        descriptor_offset: U16,
        descriptor_length: U16,
        channel: U32,
        transform_count: U16,
        reserved: [u8; 6],
    }

    /// SMB2_RDMA_CRYPTO_TRANSFORM, up to its signature.
    struct CryptoHeader {
        transform_type: U16,
        signature_length: U16,
        nonce_length: U16,
        reserved: U16,
    }
}

/// The Channel field of a READ or WRITE, which says how its data travels.
pub(super) enum Channel {
    None,
    Rdma { invalidate: bool },
    Transform,
}

impl Channel {
    #[inline]
    pub(super) fn decode(value: u32, dialect: Dialect) -> Result<Self> {
        match value {
            _ if !dialect.is_smb3() => Ok(Self::None),
            0 => Ok(Self::None),
            1 => Ok(Self::Rdma { invalidate: false }),
            2 if dialect >= Dialect::SMB302 => Ok(Self::Rdma { invalidate: true }),
            3 if dialect == Dialect::SMB311 => Ok(Self::Transform),
            _ => Err(Status::INVALID_PARAMETER),
        }
    }
}

/// The client's memory for one READ or WRITE. It is at least as long as the request's data.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    pub descriptors: &'a [Descriptor],
    /// The token to invalidate with the reply.
    pub invalidate: Option<u32>,
}

impl<'a> Region<'a> {
    #[inline]
    pub(super) fn parse(info: &'a [u8], invalidate: bool, len: usize) -> Result<Self> {
        let descriptors = <[Descriptor]>::ref_from_bytes(info).unwrap_or(&[]);
        let total: u64 = descriptors
            .iter()
            .map(|it| u64::from(it.length.get()))
            .sum();
        match descriptors.first() {
            Some(first) if first.length.get() != 0 && (1..=total).contains(&wire::to_u64(len)) => {
                Ok(Self {
                    descriptors,
                    invalidate: invalidate.then_some(first.token.get()),
                })
            }
            _ => Err(Status::INVALID_PARAMETER),
        }
    }
}

/// The signature or authentication tag of data that moves by RDMA, with its nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transform<'a> {
    /// Either encryption or signing, never both.
    pub kind: RdmaTransforms,
    pub signature: &'a [u8],
    pub nonce: &'a [u8],
}

impl Transform<'_> {
    /// Appends it as the buffer of a READ reply.
    pub fn encode(&self, sink: &mut impl Sink) -> Result {
        sink.put_value(&TransformHeader {
            transform_count: 1.into(),
            ..Default::default()
        })?;
        sink.put_value(&CryptoHeader {
            transform_type: self.kind.0.into(),
            signature_length: U16::new(wire::narrow(self.signature.len())?),
            nonce_length: U16::new(wire::narrow(self.nonce.len())?),
            reserved: U16::ZERO,
        })?;
        sink.put(self.signature)?;
        sink.put(self.nonce)?;
        sink.align(8)
    }
}

/// Decodes the channel information of a WRITE of `len` bytes on the transform channel.
pub(super) fn parse_transformed(info: &[u8], len: usize) -> Result<(Region<'_>, Transform<'_>)> {
    let (header, rest) = wire::split::<TransformHeader>(info)?;
    let (crypto, rest) = wire::split::<CryptoHeader>(rest)?;
    let (signature, rest) = wire::array(rest, crypto.signature_length.get().into())?;
    let (nonce, rest) = wire::array(rest, crypto.nonce_length.get().into())?;
    let kind = RdmaTransforms(crypto.transform_type.get());
    let end = info.len().saturating_sub(rest.len());
    let (offset, list_len) = (
        header.descriptor_offset.get(),
        header.descriptor_length.get(),
    );
    let well_formed = header.transform_count.get() == 1
        && matches!(kind, RdmaTransforms::ENCRYPTION | RdmaTransforms::SIGNING)
        && usize::from(offset) == end.next_multiple_of(8);
    match Channel::decode(header.channel.get(), Dialect::SMB311)? {
        Channel::Rdma { invalidate } if well_formed => {
            let region = Region::parse(wire::field(info, offset, list_len)?, invalidate, len)?;
            let transform = Transform {
                kind,
                signature,
                nonce,
            };
            Ok((region, transform))
        }
        _ => Err(Status::INVALID_PARAMETER),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    fn list(lengths: &[u32]) -> Vec<u8> {
        let descriptor = |(&length, token): (&u32, u32)| Descriptor {
            offset: U64::ZERO,
            token: token.into(),
            length: length.into(),
        };
        let descriptors: Vec<_> = lengths.iter().zip(7..).map(descriptor).collect();
        descriptors.as_bytes().to_vec()
    }

    #[test]
    fn a_region_must_hold_the_data() {
        let windows = list(&[0xfffc0, 0x40]);
        assert_eq!(
            Region::parse(&windows, true, 1 << 20).unwrap().invalidate,
            Some(7)
        );
        assert_eq!(Region::parse(&windows, false, 1).unwrap().invalidate, None);
        assert!(Region::parse(&windows, false, (1 << 20) + 1).is_err());
        assert!(Region::parse(&windows, false, 0).is_err());
        assert!(Region::parse(&windows[..31], false, 1).is_err());
        assert!(Region::parse(&list(&[0, 8]), false, 1).is_err());
        assert!(Region::parse(&list(&[u32::MAX; 4095]), false, 1).is_ok());
    }

    #[test]
    fn descriptors_follow_the_transform_aligned() {
        let transform = Transform {
            kind: RdmaTransforms::SIGNING,
            signature: &[1; 16],
            nonce: &[2; 12],
        };
        let mut info = Vec::new();
        transform.encode(&mut info).unwrap();
        assert_eq!(info.len(), 56);
        info.extend(list(&[512, 512]));
        info[..8].copy_from_slice(&[56, 0, 32, 0, 2, 0, 0, 0]);
        let (region, parsed) = parse_transformed(&info, 1000).unwrap();
        assert_eq!((region.descriptors.len(), region.invalidate), (2, Some(7)));
        assert_eq!(parsed, transform);
        info[0] = 52;
        assert!(parse_transformed(&info, 1).is_err());
    }
}
