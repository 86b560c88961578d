//! A bar on the terminal for each running stage of a statement that keeps its user waiting.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::connection::Watch;
use crate::print::harmless;

const QUIET_FOR: Duration = Duration::from_millis(500);
const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// The thread that draws, which stops when the sender is dropped.
pub struct ProgressBars(Option<(Sender<()>, JoinHandle<()>)>);

impl ProgressBars {
    pub fn start(progress: Watch) -> Self {
        if !io::stderr().is_terminal() {
            return Self(None);
        }
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().name("progress".into()).spawn(move || {
            let mut bars = Bars::default();
            let mut wait = QUIET_FOR;
            while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                bars.draw(&progress);
                wait = REDRAW_EVERY;
            }
            bars.by_stage.values().for_each(ProgressBar::finish_and_clear);
        });
        Self(thread.ok().map(|thread| (stop, thread)))
    }

    /// Returns once the bars are off the screen.
    pub fn clear(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Drop for ProgressBars {
    fn drop(&mut self) {
        self.clear();
    }
}

#[derive(Default)]
struct Bars {
    screen: MultiProgress,
    by_stage: BTreeMap<String, ProgressBar>,
}

impl Bars {
    fn draw(&mut self, progress: &Watch) {
        let mut earlier = std::mem::take(&mut self.by_stage);
        for stage in progress.stages() {
            let bar = earlier.remove(&stage.name).unwrap_or_else(|| {
                let style = ProgressStyle::with_template("{spinner} {bar:24} {pos}/{len} tasks  {wide_msg}")
                    .expect("the layout is valid");
                self.screen
                    .add(ProgressBar::no_length().with_style(style).with_message(harmless(&stage.name).into_owned()))
            });
            bar.update(|state| {
                state.set_len(stage.total);
                state.set_pos(stage.done);
            });
            self.by_stage.insert(stage.name, bar);
        }
        earlier.values().for_each(ProgressBar::finish_and_clear);
    }
}
