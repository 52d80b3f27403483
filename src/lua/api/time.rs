//! Clocks, sleeps and timers.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;
use tokio::sync::oneshot;

use super::{Call, DONE, Outcome};

/// A script's seconds, which may be negative, huge or not a number.
pub fn duration(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1000.0).min(1e12) as u64)
}

pub fn now(_call: &mut Call) -> Outcome {
    Ok(Timestamp::now().as_millisecond() as f64 / 1000.0)
}

/// In a cookie's form if the second number is set.
pub fn http_time(call: &mut Call) -> Outcome {
    let time = Timestamp::from_second((call.numbers[0] as i64).clamp(0, Timestamp::MAX.as_second()));
    let time = time.map_err(|error| error.to_string())?;
    // nginx gives a cookie's year two digits until 2037, for the sake of old browsers.
    let format = match call.numbers[1] != 0.0 {
        false => "%a, %d %b %Y %H:%M:%S GMT",
        true if time.as_second() < 2_145_916_800 => "%a, %d-%b-%y %H:%M:%S GMT",
        true => "%a, %d-%b-%Y %H:%M:%S GMT",
    };
    Ok(call.results.push(time.strftime(format).to_string()))
}

/// HTTP's three forms. As in nginx, the weekday and whatever follows the time are not looked at.
pub fn parse_http_time(call: &mut Call) -> Outcome {
    let text = String::from_utf8_lossy(call.text[0]);
    let date = text.split_once([',', ' ']).unwrap_or_default().1.trim_start();
    let forms = ["%d %b %Y %H:%M:%S", "%d-%b-%y %H:%M:%S", "%b %e %H:%M:%S %Y"];
    let parse = |form| BrokenDownTime::parse_prefix(form, date).ok()?.0.to_datetime().ok();
    let time = forms.into_iter().find_map(parse).and_then(|time| Offset::UTC.to_timestamp(time).ok());
    Ok(time.ok_or("not a time")?.as_second() as f64)
}

async fn pause(time: Duration) {
    if time.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(time).await }
}

pub fn sleep(call: &mut Call) -> Outcome {
    let time = duration(call.numbers[0]);
    call.task.wait(async move |_| {
        pause(time).await;
        DONE
    })
}

/// Lua threads that wait for another task to wake them, by their id.
#[derive(Default)]
pub struct Waiters {
    waiting: HashMap<u64, oneshot::Sender<()>>,
    last: u64,
}

/// Returns an id that no other waiter has.
pub fn new_waiter(call: &mut Call) -> Outcome {
    let waiters = &mut call.runtime.state.borrow_mut().waiters;
    waiters.last += 1;
    Ok(waiters.last as f64)
}

/// Waits for `call_waiter` with the id in the first number, for up to the second number of seconds.
pub fn await_call(call: &mut Call) -> Outcome {
    let ((sender, called), timeout) = (oneshot::channel(), duration(call.numbers[1]));
    let waiters = &mut call.runtime.state.borrow_mut().waiters.waiting;
    waiters.retain(|_, sender| !sender.is_closed());
    waiters.insert(call.numbers[0] as u64, sender);
    call.task.wait(async move |_| {
        let _ = tokio::time::timeout(timeout, called).await;
        DONE
    })
}

/// Dropping the sender is what wakes the waiter.
pub fn call_waiter(call: &mut Call) -> Outcome {
    call.runtime.state.borrow_mut().waiters.waiting.remove(&(call.numbers[0] as u64));
    DONE
}

/// Takes the timer's number and its delay. Lua keeps the callbacks, and bounds how many there are.
pub fn set_timer(call: &mut Call) -> Outcome {
    let (runtime, timer, delay) = (call.runtime, call.numbers[0] as u32, duration(call.numbers[1]));
    runtime.timers.set(runtime.timers.get() + 1);
    tokio::task::spawn_local(async move {
        let mut exiting = runtime.exiting.subscribe();
        tokio::select! {
            biased;
            () = pause(delay) => {}
            _ = exiting.wait_for(|&is_exiting| is_exiting), if !delay.is_zero() => {}
        }
        runtime.fire(timer).await;
        runtime.timers.set(runtime.timers.get() - 1);
    });
    DONE
}

pub fn is_exiting(call: &mut Call) -> Outcome {
    Ok(u8::from(*call.runtime.exiting.borrow()).into())
}
