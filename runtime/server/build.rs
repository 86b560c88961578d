//! Generates the stubs of the stream between a worker and its master.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto/tracker.proto");
    let stubs = tonic_prost_build::configure().extern_path(".mapfold.tracker.Frame", "::mapfold_storage::net::Frame");
    Ok(stubs.compile_fds(protox::compile(["tracker.proto"], ["proto"])?)?)
}
