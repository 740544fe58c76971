# SPDX-License-Identifier: GPL-2.0
# make [O=directory] [DESTDIR=root install]
O ?= .
CFLAGS ?= -O2
CFLAGS += -std=gnu11 -Wall -Wextra -Werror

$(O)/bare-verbs: bare-verbs.c
	mkdir -p $(O)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< -lrdmacm -libverbs

install: $(O)/bare-verbs
	install -D -s $< $(DESTDIR)/usr/sbin/bare-verbs

.PHONY: install
