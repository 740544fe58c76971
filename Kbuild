# SPDX-License-Identifier: GPL-2.0

ifneq ($(KBUILD_EXTMOD),)
CONFIG_RSMBD := m
CONFIG_RSMBD_SMBDIRECT ?= $(CONFIG_INFINIBAND_ADDR_TRANS)
rustflags-$(CONFIG_RSMBD_SMBDIRECT) += --cfg CONFIG_RSMBD_SMBDIRECT
rustflags-$(CONFIG_RSMBD_KUNIT_TEST) += --cfg CONFIG_RSMBD_KUNIT_TEST
rustflags-$(if $(filter 7.2,$(VERSION).$(PATCHLEVEL)),y) += --cfg LINUX_7_2
ccflags-y += -I$(src)/include/uapi
ifneq ($(OFED_DIR),)
# The vendor's headers have to come before the kernel's, as only NOSTDINC_FLAGS does.
$(obj)/rust/kapi/c/rdma.o $(obj)/rust/kapi/c/rdma_generated.rs: private NOSTDINC_FLAGS += \
	-I$(OFED_DIR)/include -I$(OFED_DIR)/include/uapi
$(obj)/rust/kapi/c/rdma.o $(obj)/rust/kapi/c/rdma_generated.rs: private LINUXINCLUDE += \
	$(addprefix -include ,$(wildcard $(OFED_DIR)/include/linux/compat-2.6.h))
endif
endif # KBUILD_EXTMOD

# Each has its C wrappers in kapi/c/NAME.c and its bindgen arguments beside them.
subsystems := $(basename $(notdir $(wildcard $(src)/rust/kapi/c/*.c)))
ifneq ($(CONFIG_RSMBD_SMBDIRECT),y)
subsystems := $(filter-out rdma,$(subsystems))
endif

obj-$(CONFIG_RSMBD) += rsmbd.o
rsmbd-y := rust/rsmbd.o rust/server/server.o rust/transport/transport.o rust/store/store.o
rsmbd-y += rust/proto/proto.o rust/kapi/kapi.o
rsmbd-y += $(subsystems:%=rust/kapi/c/%.o)

# Only Rust calls the wrappers, and bindgen reads their definitions.
ccflags-remove-y += -Wmissing-prototypes -Wmissing-declarations

# define_trace.h includes the events again, by name.
CFLAGS_rust/kapi/c/trace.o := -I$(src)/rust/kapi/c

# objtool does not know that core's panic for a resumed `async fn` never returns.
rustflags-y += -Ztrap-unreachable=no -Cllvm-args=-trap-unreachable
# In a pattern, an error code that is not in scope would match anything.
rustflags-y += -Dnon_snake_case
rustflags-y += -L $(obj)/rust

RUSTFLAGS_rust/proto/proto.o := --emit=metadata=$(obj)/rust/libproto.rmeta
RUSTFLAGS_rust/kapi/kapi.o := --emit=metadata=$(obj)/rust/libkapi.rmeta
RUSTFLAGS_rust/store/store.o := --emit=metadata=$(obj)/rust/libstore.rmeta \
	--extern proto --extern kapi
RUSTFLAGS_rust/transport/transport.o := --emit=metadata=$(obj)/rust/libtransport.rmeta \
	--extern proto --extern kapi
RUSTFLAGS_rust/server/server.o := --emit=metadata=$(obj)/rust/libserver.rmeta \
	--extern proto --extern kapi --extern store --extern transport
RUSTFLAGS_rust/rsmbd.o := --extern kapi --extern server

generated := $(subsystems:%=rust/kapi/c/%_generated.rs)
targets += $(generated)
export RSMBD_BINDINGS := $(abspath $(obj))/rust/kapi/c

$(obj)/rust/kapi/kapi.o: $(addprefix $(obj)/,$(generated))
$(obj)/rust/store/store.o: $(obj)/rust/proto/proto.o $(obj)/rust/kapi/kapi.o
$(obj)/rust/transport/transport.o: $(obj)/rust/proto/proto.o $(obj)/rust/kapi/kapi.o
$(obj)/rust/server/server.o: $(obj)/rust/store/store.o $(obj)/rust/transport/transport.o
$(obj)/rust/rsmbd.o: $(obj)/rust/server/server.o

# libclang rejects many of GCC's options, so it gets only those that shape declarations.
bindgen-target-x86 := x86_64-linux-gnu
bindgen-target-arm64 := aarch64-linux-gnu
bindgen-c-flags = $(if $(CONFIG_CC_IS_CLANG),$(filter-out $(CC_FLAGS_LTO),$(c_flags)), \
	-Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -I% -O% -std=% -fms-% -fshort-wchar -funsigned-char -m%-endian, $(c_flags)) \
	-w --target=$(bindgen-target-$(SRCARCH)))

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = \
	set -f; $(BINDGEN) $< $$(grep -v '^$(pound)' $(<:.c=.bindgen)) \
		--allowlist-function 'rsmbd_helper_.*' --allowlist-var 'RSMBD_CONST_.*' \
		--rust-target 1.85 --use-core --ctypes-prefix kernel::ffi --with-derive-default \
		--no-layout-tests --no-doc-comments --no-debug '.*' \
		-o $@ -- $(bindgen-c-flags) -fno-builtin -D__BINDGEN__; \
	sed -Ei -e 's/pub fn (rsmbd_helper_(\w+))/$(pound)[link_name = "\1"] pub fn \2/g' \
		-e 's/pub const RSMBD_CONST_/pub const /g' $@

$(obj)/rust/kapi/c/%_generated.rs: $(src)/rust/kapi/c/%.c $(src)/rust/kapi/c/%.bindgen FORCE
	$(call if_changed_dep,bindgen)
