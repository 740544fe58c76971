// SPDX-License-Identifier: GPL-2.0

//! Futures made of other futures.
//!
//! They are written by hand, since an `async fn` keeps two copies of a future that it is given.

use super::runnable::MAX_FUTURE_SIZE;
use core::{
    future::{poll_fn, Future},
    task::{Context, Poll},
};
use kernel::prelude::*;

/// The output of the future that won a [`race`].
pub enum Either<A, B> {
    /// The first did.
    First(A),
    /// The second did.
    Second(B),
}

/// The future of [`race`], which passes the winner's output through `map`.
struct Race<A, B, M> {
    first: A,
    second: B,
    map: M,
}

/// Resolves with whichever future does first; `first` wins a tie.
pub fn race<A: Future, B: Future>(
    first: A,
    second: B,
) -> impl Future<Output = Either<A::Output, B::Output>> {
    race_and_map(first, second, |winner| winner)
}

pub(super) fn race_and_map<A: Future, B: Future, T>(
    first: A,
    second: B,
    map: impl Fn(Either<A::Output, B::Output>) -> T,
) -> impl Future<Output = T> {
    Race { first, second, map }
}

impl<A: Future, B: Future, T, M: Fn(Either<A::Output, B::Output>) -> T> Future for Race<A, B, M> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // SAFETY: Both futures are pinned with `Race`, which never moves them, has no `Drop` and
        // is `Unpin` only if they are.
        let (first, second, map) = unsafe {
            let Self { first, second, map } = self.get_unchecked_mut();
            (Pin::new_unchecked(first), Pin::new_unchecked(second), map)
        };
        match first.poll(context) {
            Poll::Ready(output) => Poll::Ready(map(Either::First(output))),
            Poll::Pending => second.poll(context).map(Either::Second).map(map),
        }
    }
}

/// Puts the future that `make` returns on the heap, to keep the awaiting future small.
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Result<Pin<KBox<F>>> {
    build(make).map(Into::into)
}

/// A future on the heap whose type is erased, as the methods of a trait object return them.
pub struct BoxedFuture<'a, T>(Pin<KBox<dyn Future<Output = T> + Send + 'a>>);

impl<T> Future for BoxedFuture<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        self.0.as_mut().poll(context)
    }
}

/// Like [`boxed`], and erases the future's type.
pub fn boxed_dyn<'a, F: Future + Send + 'a>(
    make: impl FnOnce() -> F,
) -> Result<BoxedFuture<'a, F::Output>> {
    let future: KBox<dyn Future<Output = F::Output> + Send + 'a> = build::<F>(make)?;
    Ok(BoxedFuture(future.into()))
}

/// Never inlined, so that the stack that building a future takes is free again when it is polled.
#[inline(never)]
fn build<F>(make: impl FnOnce() -> F) -> Result<KBox<F>> {
    const { assert!(size_of::<F>() <= MAX_FUTURE_SIZE) };
    let slot = KBox::<F>::new_uninit(GFP_KERNEL)?;
    Ok(KBox::write(slot, make()))
}

/// Lets the other tasks on this CPU run first.
pub fn yield_now() -> impl Future<Output = ()> + Send {
    let mut yielded = false;
    poll_fn(move |context| {
        if core::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}
