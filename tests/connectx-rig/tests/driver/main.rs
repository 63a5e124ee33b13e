//! The mlx5 driver on the model.

mod addresses;
mod dynamic;
mod failures;
mod like_linux;
mod loopback;
mod masked;
mod programs;
mod queues;
mod rates;
mod strictness;
