//! The engine through its public interface. One binary, since each costs a link.

mod cloud;
mod law;
mod random;
mod records;

mod capacity;
mod evidence;
mod heteroscore;
mod interference;
mod isolation;
mod pinning;
mod moves;
mod planned;
mod neighbours;
mod preferences;
mod properties;
mod reserve;
mod searches;
mod shortlists;
mod simulation;
