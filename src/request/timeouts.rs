//! Time limits that the worker's sweep keeps. They cost less to set and drop than timers, and few ever expire.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

thread_local! {
    static WAITS: RefCell<Waits> = const { RefCell::new(Waits { places: Vec::new(), free: Vec::new() }) };
}

/// One place for each future that waits, at most.
struct Waits {
    places: Vec<Option<Wait>>,
    free: Vec<usize>,
}

struct Wait {
    limit: Duration,
    /// The first sweep that saw it.
    since: Option<Instant>,
    is_over: bool,
    waker: Waker,
}

struct Place(usize);

impl Place {
    fn take(limit: Duration, waker: &Waker) -> Self {
        WAITS.with_borrow_mut(|Waits { places, free }| {
            let index = free.pop().unwrap_or(places.len());
            places.resize_with(places.len().max(index + 1), || None);
            places[index] = Some(Wait { limit, since: None, is_over: false, waker: waker.clone() });
            Self(index)
        })
    }

    fn is_over(&self, waker: &Waker) -> bool {
        WAITS.with_borrow_mut(|waits| {
            let wait = waits.places[self.0].as_mut().expect("the place is taken");
            wait.waker.clone_from(waker);
            wait.is_over
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        WAITS.with_borrow_mut(|waits| {
            waits.places[self.0] = None;
            waits.free.push(self.0);
        });
    }
}

/// `None` if `work` takes longer than `limit`. That is noticed up to two sweeps late, and only on a worker's thread.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, mut place) = (pin!(work), None::<Place>);
    poll_fn(|context| {
        if let Poll::Ready(outcome) = work.as_mut().poll(context) {
            return Poll::Ready(Some(outcome));
        }
        match &place {
            Some(place) if place.is_over(context.waker()) => return Poll::Ready(None),
            Some(_) => {}
            None if limit.is_zero() => return Poll::Ready(None),
            None => place = Some(Place::take(limit, context.waker())),
        }
        Poll::Pending
    })
    .await
}

pub fn sweep(now: Instant) {
    WAITS.with_borrow_mut(|waits| {
        for wait in waits.places.iter_mut().flatten().filter(|wait| !wait.is_over) {
            wait.is_over = now - *wait.since.get_or_insert(now) >= wait.limit;
            if wait.is_over {
                wait.waker.wake_by_ref();
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn each_limit_counts_from_its_own_first_sweep_also_in_a_place_that_was_used_before() {
        let start = Instant::now();
        let sweep_at = |seconds| sweep(start + Duration::from_secs(seconds));
        let begin = |seconds| {
            let mut wait = Box::pin(within(Duration::from_secs(seconds), pending::<()>()));
            assert_eq!(wait.as_mut().now_or_never(), None);
            wait
        };
        let (mut short, mut long) = (begin(2), begin(5));
        [0, 1].into_iter().for_each(sweep_at);
        assert_eq!(short.as_mut().now_or_never(), None);
        sweep_at(2);
        assert_eq!([short.now_or_never(), long.as_mut().now_or_never()], [Some(None), None]);

        let later = begin(2);
        [4, 5].into_iter().for_each(sweep_at);
        assert_eq!([later.now_or_never(), long.now_or_never()], [None, Some(None)]);
        assert_eq!(WAITS.with_borrow(|waits| [waits.places.len(), waits.free.len()]), [2, 2]);
    }
}
