//! Clocks, sleeps and timers.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;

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
    let time = Timestamp::from_second(call.numbers[0] as i64).map_err(|error| error.to_string())?;
    // nginx gives a cookie's year two digits until 2037, for the sake of old browsers.
    let format = match call.numbers[1] != 0.0 {
        false => "%a, %d %b %Y %H:%M:%S GMT",
        true if time.as_second() < 2_145_916_800 => "%a, %d-%b-%y %H:%M:%S GMT",
        true => "%a, %d-%b-%Y %H:%M:%S GMT",
    };
    Ok(call.results.push(time.strftime(format).to_string()))
}

pub fn parse_http_time(call: &mut Call) -> Outcome {
    let time = httpdate::parse_http_date(&String::from_utf8_lossy(call.text[0])).map_err(|error| error.to_string())?;
    Ok(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64())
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
