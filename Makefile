# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
CACHE ?= $(CURDIR)/build/kernel
PREFIX ?= /usr/local
export PATH := $(PATH):/usr/sbin:/sbin

HELPER_OUTPUT = $(abspath $(or $(CARGO_TARGET_DIR),target))/release
HELPER_MAKE = $(MAKE) -C tools/rsmbctl O=$(HELPER_OUTPUT) PREFIX=$(PREFIX)
MODULES = $(DESTDIR)/lib/modules
BUILT_RELEASE = $(firstword $(shell modinfo -F vermagic ./rsmbd.ko))
AUTHOR = "$$(git -c user.useConfigOnly=true var GIT_AUTHOR_IDENT)"

.PHONY: all modules helper install install-module install-helper uninstall clean
.PHONY: demo demo-failover check test conformance bench fuzz soak lint deb patches docs test-install help

all: modules helper

modules:
	+@scripts/build-module $(KDIR) $(CACHE)

helper:
	cargo build --release --locked -p rsmbctl
	+$(HELPER_MAKE)

# Installing builds nothing, since root's compilers may not be the user's.
rsmbd.ko $(HELPER_OUTPUT)/rsmbctl:
	@echo "$(@F) has not been built: run make first." >&2; exit 1

install: install-module install-helper

install-module: rsmbd.ko
	install -d $(MODULES)/$(BUILT_RELEASE)/updates
	$(CROSS_COMPILE)strip --strip-debug -o $(MODULES)/$(BUILT_RELEASE)/updates/$< $<
	$(if $(DESTDIR),,depmod $(BUILT_RELEASE))

install-helper: $(HELPER_OUTPUT)/rsmbctl
	+$(HELPER_MAKE) install

uninstall:
	+$(HELPER_MAKE) uninstall
	for module in $(wildcard $(MODULES)/*/updates/rsmbd.ko); do \
		rm $$module $(if $(DESTDIR),,&& depmod $$(basename $${module%/updates/*})) || exit; \
	done

clean:
	rm -rf build dist target
	rm -f rsmbd.ko rsmbd.mod rsmbd.mod.c *.o .*.o .*.cmd Module.symvers modules.order
	find rust \( -name '*.o' -o -name '*.rmeta' -o -name '.*.cmd' -o -name '.*.d' \
		-o -name '*_generated.rs' \) -delete

demo demo-failover check test conformance bench fuzz soak lint deb docs test-install:
	@scripts/lab $@

patches:
	@author=$(AUTHOR) && $(if $(KSRC),scripts/export-patches $(KSRC),scripts/lab patches) "$$author"

help:
	@echo 'all           build the module and the helper (the default target)'
	@echo 'modules       build rsmbd.ko against KDIR; CONFIG_RSMBD_SMBDIRECT=n leaves RDMA out'
	@echo 'helper        build rsmbctl and its manual pages in target/release'
	@echo 'install       install what was built, under DESTDIR and PREFIX'
	@echo 'uninstall     remove it, and keep the configuration and the accounts'
	@echo 'clean         remove what was built'
	@echo
	@echo 'In the lab, which needs root and sets itself up (see scripts/lab help):'
	@echo 'demo          boot a guest and copy files through rsmbd over RDMA and TCP'
	@echo 'demo-failover kill a node of a cluster under a client that writes over RDMA'
	@echo 'check         run the linters, the Cargo tests and a smoke test in one guest'
	@echo 'test          run the Cargo tests and the guest tests'
	@echo 'conformance   run all of smbtorture and print the score beside the peers'
	@echo 'bench         measure rsmbd beside ksmbd, Samba and nfsd'
	@echo 'fuzz          fuzz each parser for 10 minutes'
	@echo 'soak          run the guest tests on a kernel with KASAN, lockdep and kmemleak'
	@echo 'lint          run rustfmt, clippy, shellcheck, ruff, mypy and the check of the layers'
	@echo 'deb           build the Debian packages in dist/'
	@echo 'patches       write a series for mainline to dist/patches; with KSRC, without the lab'
	@echo 'docs          build the manual in build/html'
	@echo 'test-install  try the packages, the source and the series on clean systems'
