# SPDX-License-Identifier: GPL-2.0

# Each guest kernel has its own. Entering Kbuild takes seconds, so that happens only on a change.
module := $(O)/$(RELEASE)/emulated_adapter.ko
kbuild := env -u MAKEFLAGS -u O $(MAKE) -s -j$(shell nproc) -C $(KDIR) KERNELRELEASE=$(RELEASE) \
	CONFIG_DEBUG_INFO_BTF_MODULES=

# The patched drivers take a minute to build, so checkouts share them. They lie beside the kernel,
# under a name that changes with all that they are made from, the lab's mend of siw included.
software := $(KSRC)/drivers/infiniband/sw
inputs := hooks.h rxe.patch siw.patch $(KDIR)/.config $(software)/siw/siw_cm.c
drivers := $(dir $(KDIR))adapter-$(shell cat $(inputs) | sha256sum | cut -c1-12)

.PHONY: install drivers
install: $(module)
	flock $(drivers).lock $(MAKE) -s drivers
	install -D -m 644 -t $(DESTDIR)/usr/lib/emulated_adapter $(module) $(drivers)/*.ko

$(module): $(wildcard *.c *.h) Kbuild $(KDIR)/.config
	mkdir -p $(@D)
	$(kbuild) M=$(CURDIR) MO=$(@D) KCFLAGS="-g0 -Werror" modules
	touch $@

drivers: $(drivers)
$(drivers):
	rm -rf $@.work
	mkdir -p $@.work/modules
	cp -r $(software)/rxe $(software)/siw hooks.h $@.work
	cat rxe.patch siw.patch | patch -s -p1 -d $@.work
	echo 'obj-m := rxe/ siw/' >$@.work/Kbuild
	$(kbuild) M=$@.work KBUILD_EXTRA_SYMBOLS=$(dir $(module))Module.symvers KCFLAGS=-g0 \
		CONFIG_RDMA_RXE=m CONFIG_RDMA_SIW=m modules
	mv $@.work/*/*.ko $@.work/modules
	mv $@.work/modules $@
	rm -r $@.work
