# SPDX-License-Identifier: GPL-2.0
TEST_GEN_PROGS := rsmbd_test

CFLAGS += -Wall $(KHDR_INCLUDES)

include ../../lib.mk
