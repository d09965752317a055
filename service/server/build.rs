fn main() {
    // The migrations are compiled in, and Cargo cannot see a new one by itself.
    println!("cargo:rerun-if-changed=../../migrations");
}
