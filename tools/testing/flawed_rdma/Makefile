# SPDX-License-Identifier: GPL-2.0

# Each guest kernel has its own. Entering Kbuild takes seconds, so that happens only on a change.
modules := $(O)/$(RELEASE)/flawed_rdma.ko $(O)/$(RELEASE)/late_gid.ko

.PHONY: install
install: $(modules)
	install -D -m 644 -t $(DESTDIR)/usr/lib $^

$(modules) &: flawed_rdma.c late_gid.c Kbuild
	mkdir -p $(@D)
	env -u MAKEFLAGS -u O $(MAKE) -s -C $(KDIR) M=$(CURDIR) MO=$(@D) KERNELRELEASE=$(RELEASE) \
		CONFIG_DEBUG_INFO_BTF_MODULES= KCFLAGS="-g0 -Werror" modules
	touch $(modules)
