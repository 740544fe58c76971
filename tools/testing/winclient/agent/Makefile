# SPDX-License-Identifier: GPL-2.0
# make [O=directory] [DESTDIR=root install]
O ?= .
CFLAGS ?= -O2
CFLAGS += -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror

$(O)/winclient: $(wildcard *.c *.h)
	mkdir -p $(O)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.c,$^) -lrdmacm -libverbs

install: $(O)/winclient
	install -D -s $< $(DESTDIR)/usr/sbin/winclient

.PHONY: install
