//! One broker, and its sidecars, as their users see them.

mod attribute_names;
mod bad_requests;
mod command_line;
mod crash;
mod deliveries;
mod failures;
mod fairness;
mod grpc;
mod json_data;
mod leases;
mod long_lists;
mod manual;
mod openapi;
mod partitions;
mod payloads;
mod positions;
mod push;
mod python;
mod reading;
mod records;
mod resources;
mod retention;
mod shop;
mod tiers;
mod times;
mod watching;
