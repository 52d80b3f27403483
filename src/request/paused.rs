//! A queue of tasks that wait for memory. Each is in it once, however often it is polled meanwhile.

use std::collections::{HashSet, VecDeque};
use std::task::Waker;

#[derive(Default)]
pub struct Paused {
    wakers: VecDeque<Waker>,
    /// A waker keeps its task's address from being used again.
    tasks: HashSet<*const ()>,
}

impl Paused {
    pub fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    pub fn push(&mut self, waker: &Waker) {
        if self.tasks.insert(waker.data()) {
            self.wakers.push_back(waker.clone());
        }
    }

    pub fn pop(&mut self) -> Option<Waker> {
        self.wakers.pop_front().inspect(|waker| _ = self.tasks.remove(&waker.data()))
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::iter;
    use std::task::Poll;

    use super::*;

    #[tokio::test]
    async fn a_task_keeps_its_one_place_and_may_come_again() {
        let waker_of_a_task = || tokio::spawn(poll_fn(|context| Poll::Ready(context.waker().clone())));
        let [first, second] = [waker_of_a_task().await.unwrap(), waker_of_a_task().await.unwrap()];
        let mut paused = Paused::default();
        for order in [[&first, &second], [&second, &first]] {
            order.iter().cycle().take(1000).for_each(|waker| paused.push(waker));
            let popped: Vec<_> = iter::from_fn(|| paused.pop()).map(|waker| waker.data()).collect();
            assert_eq!(popped, order.map(Waker::data));
        }
    }
}
