//! Keeps the threads and processes around the workers from interrupting them.

/// The calling thread, and what it starts from now on, keeps its share of the processor. But when it wakes on a busy
/// core it waits for its turn, and so finds more to do for each context switch.
#[allow(unsafe_code)]
pub fn never_preempt() {
    // SAFETY: the parameters are plain numbers, for which zero is right. A failure changes nothing.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}
