//! Compiles one CEL expression, and evaluates it for a device.

use std::thread;

use cel::{Env, ParseErrors};

use super::{
    SelectorError,
    check::Checker,
    device::{DeviceVariable, to_attribute},
    error::{MAX_DEPTH, Result, fail, too_deep},
    evaluate::Evaluation,
    node::Node,
    value::Value,
};
use crate::model::{Attribute, Device, Name};

/// Kubernetes' limit.
pub const MAX_BYTES: usize = 10 * 1024;
/// The parser's frames are large. Only the pages that it touches take memory.
const COMPILER_STACK: usize = 128 << 20;

pub struct Program(Node);

impl Program {
    pub fn compile(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return fail!("the expression is {} bytes long, and the limit is {MAX_BYTES}", text.len());
        }
        thread::scope(|scope| {
            let compiler = thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, || {
                // With no macros declared they stay plain calls, which the checker recognises.
                let parser = Env::default().parser().max_recursion_depth(MAX_DEPTH).error_recovery_limit(0);
                Checker::check(&parser.parse(text).map_err(syntax_error)?).map(Self)
            });
            match compiler {
                Ok(compiler) => compiler.join().unwrap_or_else(|_| fail!("the expression cannot be parsed")),
                Err(cause) => fail!("cannot start the compiler: {cause}"),
            }
        })
    }

    pub fn matches(&self, driver: &Name, device: &Device, bill: &mut u64) -> Result<bool> {
        match self.evaluate(driver, device, bill)? {
            Value::Bool(verdict) => Ok(verdict),
            other => fail!("the result is of type {}, not bool", other.kind()),
        }
    }

    pub fn derive(&self, driver: &Name, device: &Device, bill: &mut u64) -> Result<Attribute> {
        to_attribute(&self.evaluate(driver, device, bill)?)
    }

    fn evaluate(&self, driver: &Name, device: &Device, bill: &mut u64) -> Result<Value> {
        let mut evaluation = Evaluation::new(DeviceVariable::new(driver, device));
        let value = evaluation.evaluate(&self.0);
        *bill += evaluation.spent();
        value
    }
}

fn syntax_error(errors: ParseErrors) -> SelectorError {
    let Some(first) = errors.errors.first() else { return SelectorError::new("syntax error") };
    if errors.errors.iter().any(|error| error.msg.contains("Recursion limit")) {
        return too_deep();
    }
    let (line, column) = first.pos;
    let cause = first.msg.trim_start_matches("Syntax error: ");
    // The list of every token that could have come next helps nobody.
    let cause = cause.rsplit_once(" expecting {").map_or(cause, |(cause, _)| cause);
    SelectorError::new(format_args!("syntax error at line {line}, column {column}: {cause}"))
}
