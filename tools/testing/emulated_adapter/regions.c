// SPDX-License-Identifier: GPL-2.0
/* What an adapter demands of fast registration. siw itself counts a region's pieces, not pages. */

#include "adapter.h"

/* The number of pages that each region was allocated for, by its address. */
static DEFINE_XARRAY(capacities);

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	struct adapter *adapter = adapter_of(pd->device);
	struct ib_mr *mr;

	if (VIOLATED(adapter, pages > pd->device->attrs.max_fast_reg_page_list_len,
		     "a region of %u pages is too long", pages))
		return ERR_PTR(-EINVAL);
	mr = adapter->driver.alloc_mr(pd, type, pages);
	if (!IS_ERR(mr))
		xa_store(&capacities, (unsigned long)mr, xa_mk_value(pages),
			 GFP_KERNEL | __GFP_NOFAIL);
	return mr;
}

static int dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	xa_erase(&capacities, (unsigned long)mr);
	return adapter_of(mr->device)->driver.dereg_mr(mr, udata);
}

static int map_mr_sg(struct ib_mr *mr, struct scatterlist *list, int count, unsigned int *offset)
{
	unsigned long capacity = xa_to_value(xa_load(&capacities, (unsigned long)mr));
	struct adapter *adapter = adapter_of(mr->device);
	int mapped;
	u64 pages;

	if (VIOLATED(adapter, !(mr->page_size & mr->device->attrs.page_size_cap),
		     "a region cannot have pages of %u bytes", mr->page_size))
		return -EINVAL;
	mapped = adapter->driver.map_mr_sg(mr, list, count, offset);
	if (mapped <= 0)
		return mapped;
	pages = DIV_ROUND_UP((mr->iova & (mr->page_size - 1)) + mr->length, mr->page_size);
	if (VIOLATED(adapter, pages > capacity, "%llu pages are mapped to a region of %lu", pages,
		     capacity))
		return -ENOMEM;
	return mapped;
}

void regions_wrap(struct ib_device_ops *ops)
{
	ops->alloc_mr = alloc_mr;
	ops->dereg_mr = dereg_mr;
	ops->map_mr_sg = map_mr_sg;
}
