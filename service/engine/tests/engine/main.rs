//! The engine through its public interface. One binary, since each costs a link.

mod cloud;
mod law;
mod random;
mod records;

mod capacity;
mod dedicated;
mod evidence;
mod heteroscore;
mod interference;
mod isolation;
mod moves;
mod neighbours;
mod open_pool;
mod pinning;
mod planned;
mod preferences;
mod properties;
mod reserve;
mod searches;
mod shortlists;
mod simulation;
