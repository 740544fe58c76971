// SPDX-License-Identifier: GPL-2.0

//! A user's identity as netlink attributes.

pub(crate) use store::identity::{encode, parse, Identity};
