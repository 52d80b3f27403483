#[global_allocator]
static ALLOCATOR: beacongate::Allocator = beacongate::Allocator;

fn main() -> std::process::ExitCode {
    beacongate::main()
}
