// SPDX-License-Identifier: GPL-2.0

//! The operations of a family, and the attributes that the netlink core lets through to each.

use super::bindings;
use core::{mem::offset_of, ptr};
use kernel::prelude::*;

/// The rules for a list of attributes, indexed by their type. Any other attribute is refused.
pub type Policy = &'static [Rule];

/// What one attribute must look like: a `struct nla_policy`.
///
/// # Invariants
///
/// `limit` holds what its type and validation call for. For a nest that is a static policy in
/// which `len` is an index.
#[repr(C)]
pub struct Rule {
    kind: u8,
    validation: u8,
    len: u16,
    limit: Limit,
}

/// The union of `struct nla_policy`, whose form in the bindings cannot be built in a constant.
#[repr(C)]
union Limit {
    nested: *const bindings::nla_policy,
    range: [i16; 2],
    mask: u32,
}

static_assert!(size_of::<Rule>() == size_of::<bindings::nla_policy>());
static_assert!(offset_of!(Rule, len) == offset_of!(bindings::nla_policy, len));
static_assert!(offset_of!(Rule, limit) == offset_of!(bindings::nla_policy, __bindgen_anon_1));

impl Rule {
    /// No attribute of this type is accepted.
    pub const REJECT: Self = Self::of_type(bindings::NLA_REJECT);
    /// It has no value.
    pub const FLAG: Self = Self::of_type(bindings::NLA_FLAG);
    /// An integer of 16 bits.
    pub const U16: Self = Self::of_type(bindings::NLA_U16);
    /// An integer of 32 bits.
    pub const U32: Self = Self::of_type(bindings::NLA_U32);
    /// An integer of 32 or 64 bits.
    pub const UINT: Self = Self::of_type(bindings::NLA_UINT);
    /// Text with a terminator.
    pub const STRING: Self = Self::of_type(bindings::NLA_NUL_STRING);
    /// Any bytes.
    pub const BINARY: Self = Self::of_type(bindings::NLA_BINARY);

    const fn of_type(kind: u32) -> Self {
        Self {
            kind: kind as u8,
            validation: bindings::nla_policy_validation_NLA_VALIDATE_NONE as u8,
            len: 0,
            limit: Limit {
                nested: ptr::null(),
            },
        }
    }

    const fn in_range(kind: u32, min: u8, max: u8) -> Self {
        let mut rule = Self::of_type(kind);
        rule.validation = bindings::nla_policy_validation_NLA_VALIDATE_RANGE as u8;
        rule.limit.range = [min as i16, max as i16];
        rule
    }

    /// Exactly `len` bytes.
    pub const fn exact_len(len: u8) -> Self {
        Self::in_range(bindings::NLA_BINARY, len, len)
    }

    /// An integer of 32 bits that is at most `max`.
    pub const fn enumeration(max: u8) -> Self {
        Self::in_range(bindings::NLA_U32, 0, max)
    }

    /// An integer of 32 bits with no bits outside `mask`.
    pub const fn flags(mask: u32) -> Self {
        let mut rule = Self::U32;
        rule.validation = bindings::nla_policy_validation_NLA_VALIDATE_MASK as u8;
        rule.limit.mask = mask;
        rule
    }

    /// A list of attributes that obeys `policy`, which must not be empty.
    pub const fn nest(policy: Policy) -> Self {
        let mut rule = Self::of_type(bindings::NLA_NESTED);
        (rule.limit.nested, rule.len) = raw_parts(policy);
        rule
    }
}

/// The rules as the core takes them, and the last index. It always reads the first rule.
pub(super) const fn raw_parts(policy: Policy) -> (*const bindings::nla_policy, u16) {
    assert!(!policy.is_empty());
    (policy.as_ptr().cast(), (policy.len() - 1) as u16)
}

/// A command that a family serves.
pub enum Operation {
    /// [`super::Handler::request`] serves it, if its attributes obey the policy.
    Request(u8, Policy),
    /// [`super::Handler::dump`] serves it. It takes no attributes.
    Dump(u8),
}
