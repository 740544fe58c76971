/* SPDX-License-Identifier: GPL-2.0 */
#ifndef WINCLIENT_RELAY_H
#define WINCLIENT_RELAY_H

#include <stdnoreturn.h>

#include "verbs.h"

/* Carries the peer's Direct TCP messages (MS-SMB2 2.1) over SMB Direct, and the replies back. */
noreturn void relay(const struct settings *settings);

#endif
