use std::time::Duration;

use tokio::time::advance;

use super::BreakerState::{Closed, HalfOpen, Open};
use super::{Breaker, BreakerState, Circuit};

const SECOND: Duration = Duration::from_secs(1);

/// Makes a call for each character, of which `x` fails.
fn play(circuit: &Circuit, calls: &str) -> BreakerState {
    for call in calls.chars() {
        circuit.admit().expect("the call is admitted").record(call == 'x');
    }
    circuit.state()
}

fn circuit(settings: Breaker) -> Circuit {
    Circuit::new("test", settings, &Default::default())
}

#[tokio::test(start_paused = true)]
async fn it_opens_tries_and_closes() {
    let circuit = circuit(Breaker::new());
    assert_eq!(play(&circuit, "xxxx"), Closed);
    assert_eq!(play(&circuit, "x"), Open);
    assert!(circuit.admit().is_none());
    advance(SECOND).await;
    assert_eq!(play(&circuit, ".x"), Open);
    advance(SECOND).await;
    assert_eq!(play(&circuit, ".."), HalfOpen);
    assert_eq!(play(&circuit, ".xxxx"), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_count_window_slides() {
    let circuit = circuit(Breaker::new().count_window(4).minimum_calls(100));
    assert_eq!(play(&circuit, "........x...x.......x.."), Closed);
    assert_eq!(play(&circuit, "x"), Open);
}

#[tokio::test(start_paused = true)]
async fn a_time_window_slides() {
    let circuit = circuit(Breaker::new().time_window(10 * SECOND).minimum_calls(4));
    play(&circuit, "xxx");
    advance(10 * SECOND).await;
    assert_eq!(play(&circuit, "x.."), Closed);
    advance(9 * SECOND).await;
    assert_eq!(play(&circuit, "x"), Open);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_it() {
    let circuit = circuit(Breaker::new().slow_calls(SECOND, 0.2));
    play(&circuit, "....");
    let permit = circuit.admit().unwrap();
    advance(SECOND).await;
    permit.record(false);
    assert_eq!(circuit.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_trial_frees_its_place_and_an_old_call_is_no_trial() {
    let circuit = circuit(Breaker::new().half_open_calls(1));
    let old = circuit.admit().unwrap();
    play(&circuit, "xxxxx");
    advance(SECOND).await;
    let trial = circuit.admit().unwrap();
    old.record(true);
    assert_eq!(circuit.state(), HalfOpen);
    assert!(circuit.admit().is_none());
    drop(trial);
    assert_eq!(play(&circuit, "."), Closed);
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_keep_their_meaning() {
    assert_eq!(play(&circuit(Breaker::disabled()), &"x".repeat(50)), Closed);
    let touchy = Breaker::new().failure_rate(-1.0).count_window(0).open_duration(Duration::MAX);
    assert_eq!(play(&circuit(touchy), "...x"), Open);
    let patient = Breaker::new().failure_rate(f64::NAN).time_window(Duration::MAX);
    assert_eq!(play(&circuit(patient), ".xxxxxxxx"), Closed);
}
