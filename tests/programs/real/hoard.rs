// As hoard.c, with a map of strings.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

static SIGNALS: AtomicU32 = AtomicU32::new(0);

extern "C" {
    fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
}

extern "C" fn on_signal(_: i32) {
    SIGNALS.fetch_add(1, SeqCst);
}

fn text_of(key: usize) -> String {
    format!("{key:08}").repeat(2048)
}

fn main() {
    const SIGUSR1: i32 = 10;
    unsafe { signal(SIGUSR1, on_signal) };
    let arguments: Vec<String> = std::env::args().collect();
    let count = arguments[1].parse::<usize>().unwrap() * 64;
    let texts: HashMap<usize, String> = (0..count).map(|key| (key, text_of(key))).collect();
    println!("paused {}", std::process::id());
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let check = move || (0..count).all(|key| texts[&key] == text_of(key));
    assert!(std::thread::spawn(check).join().unwrap());
    let program = std::env::current_exe().unwrap();
    let (signals, last) = (SIGNALS.load(SeqCst), arguments.last().unwrap());
    println!("{} {} {signals} {last}", std::process::id(), program.display());
    std::process::exit(7);
}
