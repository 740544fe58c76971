# SPDX-License-Identifier: GPL-2.0
# make [O=directory] [DESTDIR=root install]
O ?= .
CFLAGS ?= -O2
CFLAGS += -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter -Werror

$(O)/faultfs: faultfs.c
	mkdir -p $(O)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< -pthread $$(pkgconf --cflags --libs fuse3)

install: $(O)/faultfs
	install -D -s $< $(DESTDIR)/usr/sbin/faultfs

.PHONY: install
