// SPDX-License-Identifier: GPL-2.0

#include <crypto/aead.h>
#include <crypto/aes-cbc-macs.h>
#include <crypto/sha2.h>
#include <crypto/skcipher.h>
#include <crypto/utils.h>
#include <linux/bvec.h>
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

/* @code has the chaining value of the whole blocks before @data, and then gets the result. */
void rsmbd_helper_aes_cmac_finish(const struct aes_cmac_key *key, const u8 *data, size_t len,
				  u8 *code)
{
	struct aes_cmac_ctx ctx;

	aes_cmac_init(&ctx, key);
	memcpy(ctx.h, code, sizeof(ctx.h));
	aes_cmac_update(&ctx, data, len);
	aes_cmac_final(&ctx, code);
}

int rsmbd_helper_sync_skcipher_setkey(struct crypto_sync_skcipher *cipher, const u8 *key,
				      unsigned int len)
{
	return crypto_sync_skcipher_setkey(cipher, key, len);
}

void rsmbd_helper_free_sync_skcipher(struct crypto_sync_skcipher *cipher)
{
	crypto_free_sync_skcipher(cipher);
}

/* Encrypts two pieces, of which the second may be empty, and updates @iv. */
int rsmbd_helper_sync_skcipher_encrypt(struct crypto_sync_skcipher *cipher,
				       const struct bio_vec *from, void *to, u8 *iv)
{
	unsigned int len = from[0].bv_len + from[1].bv_len, count = from[1].bv_len ? 2 : 1;
	SYNC_SKCIPHER_REQUEST_ON_STACK(request, cipher);
	struct scatterlist source[2], destination;

	sg_init_table(source, count);
	for (unsigned int i = 0; i < count; i++)
		sg_set_page(&source[i], from[i].bv_page, from[i].bv_len, from[i].bv_offset);
	sg_init_one(&destination, to, len);
	skcipher_request_set_callback(request, CRYPTO_TFM_REQ_MAY_SLEEP, NULL, NULL);
	skcipher_request_set_crypt(request, source, &destination, len, iv);
	return crypto_skcipher_encrypt(request);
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
