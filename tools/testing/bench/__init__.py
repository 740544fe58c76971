# SPDX-License-Identifier: GPL-2.0
"""Measures what rsmbd and its peers spend on the same work."""
