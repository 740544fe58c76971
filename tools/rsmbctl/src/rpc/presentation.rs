// SPDX-License-Identifier: GPL-2.0

//! What BIND and ALTER_CONTEXT agree on: the interfaces in use, and the size of fragments.

use super::{
    ndr::{Ndr, Reader},
    pdu, Syntax, NDR_SYNTAX,
};
use std::collections::BTreeMap;

const MIN_FRAGMENT: u16 = 1024;
const MAX_FRAGMENT: u16 = 4280;
const MAX_CONTEXTS: usize = 64;
/// The start of the syntax that stands for bind time feature negotiation (MS-RPCE 3.3.1.5.3).
const FEATURE_NEGOTIATION: u128 = 0x6cb7_1c2c_9812_4540;

// The result of a presentation context, and its reason.
const ACCEPTED: [u16; 2] = [0, 0];
const UNKNOWN_INTERFACE: [u16; 2] = [2, 1];
const UNKNOWN_ENCODING: [u16; 2] = [2, 2];
const TOO_MANY_CONTEXTS: [u16; 2] = [2, 3];
const NO_FEATURES: [u16; 2] = [3, 0];

/// The presentation contexts of one association. `T` stands for an interface.
pub struct Presentation<T> {
    contexts: BTreeMap<u16, T>,
    max_fragment: u16,
}

impl<T: Copy> Presentation<T> {
    pub fn new() -> Self {
        Self {
            contexts: BTreeMap::new(),
            max_fragment: MAX_FRAGMENT,
        }
    }

    pub fn interface(&self, context: u16) -> Option<T> {
        self.contexts.get(&context).copied()
    }

    pub fn max_fragment(&self) -> usize {
        self.max_fragment.into()
    }

    /// Returns the body of the answer. That names the `endpoint`, and `new_group` as the association
    /// group unless the client joins one.
    pub fn bind(
        &mut self,
        kind: u8,
        body: &mut Reader,
        (endpoint, new_group): (&str, u32),
        find: impl Fn(Syntax) -> Option<T>,
    ) -> Option<Vec<u8>> {
        let (_, max_receive, group) = (body.short()?, body.short()?, body.long()?);
        let mut address = Vec::new();
        if kind == pdu::BIND {
            self.max_fragment = max_receive.clamp(MIN_FRAGMENT, MAX_FRAGMENT);
            address = format!("{endpoint}\0").into();
        }
        let count = body.long()? & 0xff;
        let results = (0..count)
            .map(|_| self.context(body, &find))
            .collect::<Option<_>>()?;
        Some(Ndr::encode(&[
            Ndr::Short(self.max_fragment),
            Ndr::Short(MAX_FRAGMENT),
            Ndr::Long(if group == 0 { new_group } else { group }),
            Ndr::Short(address.len() as u16),
            Ndr::Bytes(address),
            Ndr::Long(count),
            Ndr::Struct(results),
        ]))
    }

    fn context(&mut self, body: &mut Reader, find: impl Fn(Syntax) -> Option<T>) -> Option<Ndr> {
        let (id, count, wanted) = (body.short()?, body.short()? & 0xff, Syntax::read(body)?);
        let encodings: Vec<_> = (0..count)
            .map(|_| Syntax::read(body))
            .collect::<Option<_>>()?;
        let result = match find(wanted) {
            _ if encodings
                .iter()
                .any(|one| one.0 >> 64 == FEATURE_NEGOTIATION) =>
            {
                NO_FEATURES
            }
            None => UNKNOWN_INTERFACE,
            Some(_) if !encodings.contains(&NDR_SYNTAX) => UNKNOWN_ENCODING,
            Some(_) if self.contexts.len() >= MAX_CONTEXTS => TOO_MANY_CONTEXTS,
            Some(interface) => {
                self.contexts.insert(id, interface);
                ACCEPTED
            }
        };
        let syntax = if result == ACCEPTED {
            NDR_SYNTAX
        } else {
            Syntax(0, 0)
        };
        Some(Ndr::Struct(vec![
            Ndr::Short(result[0]),
            Ndr::Short(result[1]),
            syntax.encode(),
        ]))
    }
}
