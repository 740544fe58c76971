# SPDX-License-Identifier: GPL-2.0
"""Boots and drives the lab's guests. Runs inside the lab's root."""
