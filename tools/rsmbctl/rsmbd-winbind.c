// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Passes rsmbctl's questions to winbind, through libwbclient.
 *
 * As a program of its own, this makes the library optional, and lets rsmbctl
 * give up on a call that hangs. The library is under the LGPL 3, which is why
 * this file may also be used under later versions of the GPL.
 *
 * Each line of the input is a question, and gets one line as its answer. Words
 * are separated by single spaces, and text and bytes are in hexadecimal.
 *
 *   Question                                     Answer, after "ok"
 *   self                                         MACHINE WORKGROUP REALM
 *   domain NAME                                  SID
 *   ntlm USER DOMAIN STATION CHALLENGE RESPONSE  DOMAIN USER FLAGS KEY SID...
 *   pac PAC                                      the same
 *   user SID                                     NAME UID GID HOME
 *   groups SID                                   SID...
 *   ids SID...                                   ID...
 *   sid ID                                       SID
 *   name SID                                     TYPE DOMAIN NAME
 *   lookup DOMAIN NAME                           TYPE SID
 *
 * An ID is a number after u for a user, g for a group or b for both, or else -.
 * The other answers are "refused NTSTATUS", "unknown" for a name that does not
 * exist, "failed" for any other error of winbind's, and "down".
 */

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <wbclient.h>

/* What is left of the question. */
static char *rest;

static _Noreturn void misused(void)
{
	fputs("rsmbd-winbind is for rsmbctl to run; see rsmbctl(8)\n", stderr);
	exit(2);
}

static char *word(void)
{
	if (!rest)
		misused();
	return strsep(&rest, " ");
}

/* Decodes in place, and puts a NUL behind the bytes. */
static struct wbcBlob blob(void)
{
	char *digits = word();
	struct wbcBlob decoded = { (uint8_t *)digits, strlen(digits) / 2 };

	for (size_t i = 0; i < decoded.length; i++) {
		char pair[] = { digits[2 * i], digits[2 * i + 1], 0 };

		decoded.data[i] = strtoul(pair, NULL, 16);
	}
	decoded.data[decoded.length] = 0;
	return decoded;
}

static char *text(void)
{
	return (char *)blob().data;
}

static struct wbcDomainSid sid(void)
{
	struct wbcDomainSid parsed;

	if (wbcStringToSid(word(), &parsed))
		misused();
	return parsed;
}

static void put_bytes(const void *bytes, size_t length)
{
	putchar(' ');
	for (size_t i = 0; i < length; i++)
		printf("%02x", ((const uint8_t *)bytes)[i]);
}

static void put_text(const char *string)
{
	put_bytes(string, string ? strlen(string) : 0);
}

static void put_sid(const struct wbcDomainSid *value)
{
	char string[WBC_SID_STRING_BUFLEN];

	wbcSidToStringBuf(value, string, sizeof(string));
	printf(" %s", string);
}

/* Starts the answer, and returns whether its values are to follow. */
static bool succeeded(wbcErr error)
{
	fputs(error == WBC_ERR_SUCCESS ? "ok" :
	      error == WBC_ERR_NOT_MAPPED ? "unknown" :
	      error == WBC_ERR_WINBIND_NOT_AVAILABLE ? "down" : "failed",
	      stdout);
	return error == WBC_ERR_SUCCESS;
}

static void ask_self(void)
{
	struct wbcInterfaceDetails *details;

	if (!succeeded(wbcInterfaceDetails(&details)))
		return;
	put_text(details->netbios_name);
	put_text(details->netbios_domain);
	put_text(details->dns_domain);
	wbcFreeMemory(details);
}

static void ask_domain(void)
{
	struct wbcDomainInfo *info;

	if (!succeeded(wbcDomainInfo(text(), &info)))
		return;
	put_sid(&info->sid);
	wbcFreeMemory(info);
}

static void authenticate(const struct wbcAuthUserParams *params)
{
	struct wbcAuthErrorInfo *refusal = NULL;
	struct wbcAuthUserInfo *info = NULL;
	wbcErr error = wbcAuthenticateUserEx(params, &info, &refusal);

	if (refusal) {
		printf("refused %u", refusal->nt_status);
	} else if (succeeded(error)) {
		put_text(info->domain_name);
		put_text(info->account_name);
		printf(" %u", info->user_flags);
		put_bytes(info->user_session_key, sizeof(info->user_session_key));
		for (uint32_t i = 0; i < info->num_sids; i++)
			put_sid(&info->sids[i].sid);
	}
	wbcFreeMemory(refusal);
	wbcFreeMemory(info);
}

static void ask_ntlm(void)
{
	struct wbcAuthUserParams params = {
		.level = WBC_AUTH_USER_LEVEL_RESPONSE,
		.parameter_control = WBC_MSV1_0_ALLOW_WORKSTATION_TRUST_ACCOUNT |
				     WBC_MSV1_0_ALLOW_SERVER_TRUST_ACCOUNT,
	};
	struct wbcBlob challenge, response;

	params.account_name = text();
	params.domain_name = text();
	params.workstation_name = text();
	challenge = blob();
	response = blob();
	if (challenge.length != sizeof(params.password.response.challenge))
		misused();
	memcpy(params.password.response.challenge, challenge.data, challenge.length);
	params.password.response.nt_data = response.data;
	params.password.response.nt_length = response.length;
	authenticate(&params);
}

static void ask_pac(void)
{
	struct wbcAuthUserParams params = { .level = WBC_AUTH_USER_LEVEL_PAC };

	params.password.pac = blob();
	authenticate(&params);
}

static void ask_user(void)
{
	struct wbcDomainSid user = sid();
	struct passwd *entry;

	if (!succeeded(wbcGetpwsid(&user, &entry)))
		return;
	put_text(entry->pw_name);
	printf(" %u %u", entry->pw_uid, entry->pw_gid);
	put_text(entry->pw_dir);
	wbcFreeMemory(entry);
}

static void ask_groups(void)
{
	struct wbcDomainSid user = sid(), *groups;
	uint32_t count;

	if (!succeeded(wbcLookupUserSids(&user, true, &count, &groups)))
		return;
	for (uint32_t i = 0; i < count; i++)
		put_sid(&groups[i]);
	wbcFreeMemory(groups);
}

static void ask_ids(void)
{
	/* A SID and its space take at least 4 characters. */
	size_t room = rest ? strlen(rest) / 4 + 1 : 1, count = 0;
	struct wbcDomainSid *sids = calloc(room, sizeof(*sids));
	struct wbcUnixId *ids = calloc(room, sizeof(*ids));

	if (!sids || !ids)
		abort();
	while (rest && count < room)
		sids[count++] = sid();
	if (succeeded(wbcSidsToUnixIds(sids, count, ids))) {
		for (size_t i = 0; i < count; i++) {
			if (ids[i].type == WBC_ID_TYPE_UID)
				printf(" u%u", ids[i].id.uid);
			else if (ids[i].type == WBC_ID_TYPE_GID)
				printf(" g%u", ids[i].id.gid);
			else if (ids[i].type == WBC_ID_TYPE_BOTH)
				printf(" b%u", ids[i].id.uid);
			else
				fputs(" -", stdout);
		}
	}
	free(sids);
	free(ids);
}

static void ask_sid(void)
{
	const char *given = word();
	struct wbcUnixId id = { .type = *given == 'u' ? WBC_ID_TYPE_UID : WBC_ID_TYPE_GID };
	struct wbcDomainSid found = { 0 };
	wbcErr error;

	if (!*given)
		misused();
	id.id.uid = strtoul(given + 1, NULL, 10);
	error = wbcUnixIdsToSids(&id, 1, &found);
	if (succeeded(!error && !found.num_auths ? WBC_ERR_NOT_MAPPED : error))
		put_sid(&found);
}

static void ask_name(void)
{
	struct wbcDomainSid wanted = sid();
	enum wbcSidType type;
	char *domain, *name;

	if (!succeeded(wbcLookupSid(&wanted, &domain, &name, &type)))
		return;
	printf(" %u", type);
	put_text(domain);
	put_text(name);
	wbcFreeMemory(domain);
	wbcFreeMemory(name);
}

static void ask_lookup(void)
{
	const char *domain = text(), *name = text();
	struct wbcDomainSid found;
	enum wbcSidType type;

	if (!succeeded(wbcLookupName(domain, name, &found, &type)))
		return;
	printf(" %u", type);
	put_sid(&found);
}

static void answer(const char *verb)
{
	static const struct {
		const char *verb;
		void (*ask)(void);
	} questions[] = {
		{ "self", ask_self },	  { "domain", ask_domain }, { "ntlm", ask_ntlm },
		{ "pac", ask_pac },	  { "user", ask_user },	    { "groups", ask_groups },
		{ "ids", ask_ids },	  { "sid", ask_sid },	    { "name", ask_name },
		{ "lookup", ask_lookup },
	};

	for (size_t i = 0; i < sizeof(questions) / sizeof(*questions); i++) {
		if (!strcmp(verb, questions[i].verb)) {
			questions[i].ask();
			return;
		}
	}
	misused();
}

int main(int argc, char **argv)
{
	char *line = NULL;
	size_t room = 0;
	sigset_t none;

	(void)argv;
	if (argc != 1)
		misused();
	/* The helper's threads block the signals that stop a service. */
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	while (getline(&line, &room, stdin) > 0) {
		line[strcspn(line, "\n")] = 0;
		rest = line;
		answer(word());
		if (putchar('\n') == EOF || fflush(stdout))
			return 1;
	}
	return 0;
}
