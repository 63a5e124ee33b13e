//! The mlx5 driver on the model.

mod addresses;
mod dynamic;
mod every_flag;
mod fabrics;
mod failures;
mod hard_cards;
mod like_linux;
mod loopback;
mod masked;
mod program_features;
mod program_rates;
mod programs;
mod queries;
mod queues;
mod rates;
mod raw_programs;
mod strictness;
mod two_ports;
