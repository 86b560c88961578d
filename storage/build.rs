//! Generates the gRPC stubs. `protox` reads the schema, so no system `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto/store.proto");
    let schema = protox::compile(["store.proto"], ["proto"])?;
    tonic_prost_build::configure().bytes(".").compile_fds(schema)?;
    Ok(())
}
