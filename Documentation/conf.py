# SPDX-License-Identifier: GPL-2.0
"""Sphinx's settings, for `make docs`."""

project = "rsmbd"
author = "The rsmbd developers"
highlight_language = "none"
html_show_copyright = False
