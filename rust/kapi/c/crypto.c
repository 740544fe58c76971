// SPDX-License-Identifier: GPL-2.0

#include <crypto/aead.h>
#include <crypto/aes-cbc-macs.h>
#include <crypto/sha2.h>
#include <crypto/utils.h>
#include <linux/scatterlist.h>

void rsmbd_helper_memzero_explicit(void *bytes, size_t len)
{
	memzero_explicit(bytes, len);
}

void rsmbd_helper_sha512_update(struct sha512_ctx *ctx, const u8 *data, size_t len)
{
	sha512_update(ctx, data, len);
}

void rsmbd_helper_hmac_sha256_init(struct hmac_sha256_ctx *ctx, const struct hmac_sha256_key *key)
{
	hmac_sha256_init(ctx, key);
}

void rsmbd_helper_hmac_sha256_update(struct hmac_sha256_ctx *ctx, const u8 *data, size_t len)
{
	hmac_sha256_update(ctx, data, len);
}

void rsmbd_helper_aes_cmac(const struct aes_cmac_key *key, const u8 *data, size_t len, u8 *out)
{
	aes_cmac(key, data, len, out);
}

struct crypto_aead *rsmbd_helper_alloc_sync_aead(const char *name)
{
	return crypto_alloc_aead(name, 0, CRYPTO_ALG_ASYNC);
}

void rsmbd_helper_crypto_free_aead(struct crypto_aead *aead)
{
	crypto_free_aead(aead);
}

struct aead_request *rsmbd_helper_aead_request_alloc(struct crypto_aead *aead)
{
	return aead_request_alloc(aead, GFP_KERNEL);
}

void rsmbd_helper_aead_request_free(struct aead_request *request)
{
	aead_request_free(request);
}

void rsmbd_helper_aead_request_set_sleepable(struct aead_request *request)
{
	aead_request_set_callback(request, CRYPTO_TFM_REQ_MAY_SLEEP, NULL, NULL);
}

void rsmbd_helper_aead_request_set_ad(struct aead_request *request, unsigned int len)
{
	aead_request_set_ad(request, len);
}

void rsmbd_helper_aead_request_set_in_place(struct aead_request *request, struct scatterlist *list,
					    unsigned int len, u8 *iv)
{
	aead_request_set_crypt(request, list, list, len, iv);
}

void rsmbd_helper_sg_set_page(struct scatterlist *entry, struct page *page, unsigned int len,
			      unsigned int offset)
{
	sg_set_page(entry, page, len, offset);
}

void rsmbd_helper_sg_set_buf(struct scatterlist *entry, const void *bytes, unsigned int len)
{
	sg_set_buf(entry, bytes, len);
}
