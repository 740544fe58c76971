// SPDX-License-Identifier: GPL-2.0

#include <linux/magic.h>
#include <linux/types.h>
#include <linux/falloc.h>

#ifdef __BINDGEN__
const int RSMBD_CONST_FALLOC_FL_KEEP_SIZE = FALLOC_FL_KEEP_SIZE;
const int RSMBD_CONST_FALLOC_FL_PUNCH_HOLE = FALLOC_FL_PUNCH_HOLE;
const int RSMBD_CONST_FALLOC_FL_ZERO_RANGE = FALLOC_FL_ZERO_RANGE;
#endif
