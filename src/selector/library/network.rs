//! Kubernetes' IP address and CIDR libraries.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Call, Library};
use crate::selector::{
    error::{Result, fail},
    types::*,
    value::Value,
};

const IP: Type = Type::plain(Kind::Ip);
const CIDR: Type = Type::plain(Kind::Cidr);

pub fn declare(library: &mut Library) {
    library.function("ip", &[STRING], IP, |c| address(c.text(0)?).map(Value::Ip));
    library.function("isIP", &[STRING], BOOL, |c| Ok(address(c.text(0)?).is_ok().into()));
    library.function("ip.isCanonical", &[STRING], BOOL, |c| {
        Ok((address(c.text(0)?)?.to_string() == c.text(0)?).into())
    });
    library.function("string", &[IP], STRING, |c| Ok(c.ip(0)?.to_string().as_str().into()));
    library.method("family", &[IP], INT, |c| Ok(Value::Int(if c.ip(0)?.is_ipv4() { 4 } else { 6 })));
    library.method("isUnspecified", &[IP], BOOL, |c| Ok(c.ip(0)?.is_unspecified().into()));
    library.method("isLoopback", &[IP], BOOL, |c| Ok(c.ip(0)?.is_loopback().into()));
    library.method("isLinkLocalMulticast", &[IP], BOOL, |c| Ok(is_link_local_multicast(c.ip(0)?).into()));
    library.method("isLinkLocalUnicast", &[IP], BOOL, |c| Ok(is_link_local_unicast(c.ip(0)?).into()));
    library.method("isGlobalUnicast", &[IP], BOOL, |c| Ok(is_global_unicast(c.ip(0)?).into()));

    library.function("cidr", &[STRING], CIDR, |c| network(c.text(0)?).map(Value::Cidr));
    library.function("isCIDR", &[STRING], BOOL, |c| Ok(network(c.text(0)?).is_ok().into()));
    library.function("string", &[CIDR], STRING, |c| Ok(c.cidr(0)?.to_string().as_str().into()));
    library.method("ip", &[CIDR], IP, |c| Ok(Value::Ip(c.cidr(0)?.addr())));
    library.method("masked", &[CIDR], CIDR, |c| Ok(Value::Cidr(c.cidr(0)?.trunc())));
    library.method("prefixLength", &[CIDR], INT, |c| Ok(Value::Int(c.cidr(0)?.prefix_len().into())));
    library.method("containsIP", &[CIDR, IP], BOOL, |c| has_address(c, c.ip(1)?));
    library.method("containsIP", &[CIDR, STRING], BOOL, |c| has_address(c, address(c.text(1)?)?));
    library.method("containsCIDR", &[CIDR, CIDR], BOOL, |c| has_network(c, c.cidr(1)?));
    library.method("containsCIDR", &[CIDR, STRING], BOOL, |c| has_network(c, network(c.text(1)?)?));
}

fn has_address(call: &Call, address: IpAddr) -> Result<Value> {
    Ok(call.cidr(0)?.contains(&address).into())
}

fn has_network(call: &Call, network: IpNet) -> Result<Value> {
    Ok(call.cidr(0)?.contains(&network).into())
}

fn address(text: &str) -> Result<IpAddr> {
    match text.parse::<IpAddr>() {
        Ok(address) if address.to_canonical() == address => Ok(address),
        Ok(_) => fail!("an IPv4-mapped IPv6 address is not allowed: {text:?}"),
        Err(_) => fail!("not an IP address: {text:?}"),
    }
}

/// Stricter than `IpNet`'s own parser, which lets leading zeros through.
fn network(text: &str) -> Result<IpNet> {
    let network = text.split_once('/').and_then(|(start, length)| {
        let bits = length.parse().ok().filter(|bits: &u8| bits.to_string() == length)?;
        IpNet::new(address(start).ok()?, bits).ok()
    });
    network.map_or_else(|| fail!("not a CIDR such as 10.0.0.0/8: {text:?}"), Ok)
}

fn is_link_local_multicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _]),
        IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
    }
}

fn is_link_local_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// As in Go, private addresses count.
fn is_global_unicast(address: IpAddr) -> bool {
    let is_broadcast = matches!(address, IpAddr::V4(address) if address.is_broadcast());
    let is_special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
    !(is_broadcast || is_special || is_link_local_unicast(address))
}
