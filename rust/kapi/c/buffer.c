// SPDX-License-Identifier: GPL-2.0

#include <linux/bvec.h>
#include <linux/highmem.h>
#include <linux/mm.h>
#include <linux/vmalloc.h>

/* A high order is only a wish: the caller falls back to single pages. */
struct page *rsmbd_helper_alloc_compound(unsigned int order)
{
	return alloc_pages(GFP_KERNEL | __GFP_COMP | __GFP_NOWARN | (order ? __GFP_NORETRY : 0),
			   order);
}

void rsmbd_helper_get_page(struct page *page)
{
	get_page(page);
}

void rsmbd_helper_put_bvec_pages(const struct bio_vec *bvecs, size_t count)
{
	for (size_t i = 0; i < count; i++)
		put_page(bvecs[i].bv_page);
}

int rsmbd_helper_page_count(struct page *page)
{
	return page_count(page);
}

struct page *rsmbd_helper_page_in_folio(struct page *first, size_t index)
{
	return first + index;
}

bool rsmbd_helper_same_folio(struct page *a, struct page *b)
{
	return page_folio(a) == page_folio(b);
}

void *rsmbd_helper_vmap_kernel(struct page **pages, unsigned int count)
{
	return vmap(pages, count, VM_MAP, PAGE_KERNEL);
}

void rsmbd_helper_bvec_set_virt(struct bio_vec *bvec, void *address, unsigned int len)
{
	bvec_set_virt(bvec, address, len);
}
