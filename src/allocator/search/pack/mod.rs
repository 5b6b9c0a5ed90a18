//! Packs settled asks into independent blocks of devices.
//!
//! Interchangeable asks are merged into kinds, so all that one block leaves to the next is a count
//! for each kind. Blocks are filled one at a time, smallest first, and counts that have failed at
//! a block are remembered. Plain blocks come last, where a matching settles all of them at once.

mod block;
mod filling;
mod kind;
mod layouts;
mod reach;

use std::collections::HashSet;

pub use self::layouts::Layouts;
use self::{
    block::{Block, Divisible, Form},
    filling::{Fillings, Substitutes},
    kind::Kinds,
    layouts::Table,
    reach::{Reach, weigh},
};
use super::{
    Completion,
    flow::{Edge, route},
    residual::Residual,
};
use crate::allocator::{
    budget::{Budget, Exhausted},
    problem::OfferId,
};

pub enum Packing {
    Decided(Completion),
    /// Some block is too large to list the ways of filling it.
    TooLarge,
}

/// The offers taken, each with its kind, or `None` if the counts cannot be met.
type Taken = Option<Vec<(usize, OfferId)>>;

pub fn pack(residual: &Residual, layouts: &mut Layouts, budget: &mut Budget) -> Result<Packing, Exhausted> {
    budget.spend(3 * residual.weight())?;
    let kinds = Kinds::new(residual);
    let mut blocks = Vec::new();
    for offers in residual.blocks() {
        let Some(block) = Block::new(residual, &kinds, &offers, layouts, budget)? else {
            return Ok(Packing::TooLarge);
        };
        blocks.push(block);
    }
    let blocks: Vec<_> = blocks.iter().collect();
    let counts = kinds.counts();
    // Exact if every block is plain, and a necessary condition otherwise.
    let mut taken = match_plain(&blocks, &counts, budget)?;
    if taken.is_some() && !blocks.iter().all(|block| matches!(block.form, Form::Plain)) {
        let line = Line::new(residual, &kinds, blocks, budget)?;
        taken = Packer { line: &line, failed: vec![HashSet::new(); line.blocks.len()], budget }
            .fill(0, &counts)?;
    }
    Ok(Packing::Decided(taken.map(|taken| kinds.deal(taken))))
}

/// Matches picks to blocks as if every block were plain.
fn match_plain(blocks: &[&Block], counts: &[usize], budget: &mut Budget) -> Result<Taken, Exhausted> {
    let mut edges = Vec::new();
    let mut offers = Vec::new();
    for (sink, block) in blocks.iter().enumerate() {
        edges.extend(block.most().into_iter().map(|(source, capacity)| Edge { source, sink, capacity }));
        offers.extend(
            block.choices.chunk_by(|a, b| a.kind == b.kind).map(|same| (same[0].kind, same[0].offer)),
        );
    }
    budget.spend(edges.len() + 4 * blocks.len())?;
    let room = blocks.iter().map(|block| block.room).collect();
    let carried = route(counts, room, &edges, counts.iter().sum(), budget)?;
    let repeated = |(offer, times)| std::iter::repeat_n(offer, times);
    Ok(carried.map(|carried| offers.into_iter().zip(carried).flat_map(repeated).collect()))
}

/// The blocks in the order in which they are filled.
struct Line<'a> {
    kinds: &'a Kinds<'a>,
    blocks: Vec<&'a Block>,
    /// For each position and the end, what the blocks from there on can take.
    reach: Vec<Reach>,
    /// For each block, the first later one that is unlike it.
    unlike: Vec<usize>,
    substitutes: Substitutes,
}

impl<'a> Line<'a> {
    fn new(
        residual: &Residual,
        kinds: &'a Kinds,
        blocks: Vec<&'a Block>,
        budget: &mut Budget,
    ) -> Result<Self, Exhausted> {
        let choices: usize = blocks.iter().map(|block| block.choices.len()).sum();
        budget.spend(choices * (2 + kinds.kinds.len() / 3 + 2 * kinds.measures.len()) + 40 * blocks.len())?;
        let profile = |block: &'a Block| {
            let (device, patterns) = match &block.form {
                Form::Plain => (None, Vec::new()),
                Form::Divisible(device) => (Some(device), Vec::new()),
                Form::Table(table) => (None, table.patterns.iter().map(|pattern| &pattern.counts).collect()),
            };
            (matches!(block.form, Form::Plain), Reach::of(block, kinds, residual), device, patterns)
        };
        let mut line: Vec<_> = blocks.into_iter().map(|block| (profile(block), block)).collect();
        line.sort_by(|a, b| a.0.cmp(&b.0));
        let mut reach = vec![Reach::nothing(kinds); line.len() + 1];
        let mut unlike = vec![line.len(); line.len()];
        for (at, (profile, _)) in line.iter().enumerate().rev() {
            reach[at] = profile.1.plus(&reach[at + 1]);
            unlike[at] =
                if line.get(at + 1).is_some_and(|next| next.0 == *profile) { unlike[at + 1] } else { at + 1 };
        }
        let blocks: Vec<_> = line.into_iter().map(|(_, block)| block).collect();
        Ok(Self { kinds, substitutes: Substitutes::new(kinds, &blocks), blocks, reach, unlike })
    }

    /// How many picks of each kind the block at this position has to take.
    fn least(&self, at: usize, counts: &[usize]) -> Vec<usize> {
        let beyond = counts.iter().zip(&self.reach[at + 1].each);
        let mut least: Vec<_> = beyond.map(|(count, later)| count.saturating_sub(*later)).collect();
        // If the largest pick has to go to a block like this one, it may as well be this one.
        if let Some(largest) = counts.iter().position(|&count| count > 0)
            && counts[largest] > self.reach[self.unlike[at]].each[largest]
        {
            least[largest] = least[largest].max(1);
        }
        least
    }
}

struct Packer<'a> {
    line: &'a Line<'a>,
    /// For each position, counts that the blocks from there on cannot take.
    failed: Vec<HashSet<Vec<usize>>>,
    budget: &'a mut Budget,
}

impl Packer<'_> {
    fn fill(&mut self, from: usize, counts: &[usize]) -> Result<Taken, Exhausted> {
        let Line { kinds, blocks, reach, .. } = self.line;
        self.budget.spend(8 + counts.len() * (2 + kinds.measures.len()) / 4)?;
        let is_wanted = |&at: &usize| blocks[at].choices.iter().any(|choice| counts[choice.kind] > 0);
        let Some(at) = (from..blocks.len()).find(is_wanted) else {
            return Ok(counts.iter().all(|&count| count == 0).then(Vec::new));
        };
        if !reach[at].may_take(kinds, counts) || self.failed[at].contains(counts) {
            return Ok(None);
        }
        self.budget.spend(30 + 2 * counts.len())?;
        let taken = match &blocks[at].form {
            Form::Plain => match_plain(&blocks[at..], counts, self.budget)?,
            Form::Divisible(device) => self.fill_device(at, device, counts)?,
            Form::Table(table) => self.fill_table(at, table, counts)?,
        };
        if taken.is_none() {
            self.failed[at].insert(counts.to_vec());
        }
        Ok(taken)
    }

    fn fill_device(&mut self, at: usize, device: &Divisible, counts: &[usize]) -> Result<Taken, Exhausted> {
        let line = self.line;
        let block = line.blocks[at];
        let later = &line.reach[at + 1].weight;
        let owed: Vec<_> =
            (0..later.len()).map(|measure| weigh(line.kinds, counts, measure) - later[measure]).collect();
        let least = line.least(at, counts);
        let mut fillings =
            Fillings::new((block, device), (line.kinds, &line.substitutes), counts, &least, &owed);
        while let Some(kinds) = fillings.next(self.budget)? {
            let mut rest = counts.to_vec();
            kinds.iter().for_each(|&kind| rest[kind] -= 1);
            if let Some(mut taken) = self.fill(at + 1, &rest)? {
                let choices =
                    kinds.iter().filter_map(|&kind| block.choices.iter().find(|choice| choice.kind == kind));
                taken.extend(choices.map(|choice| (choice.kind, choice.offer)));
                return Ok(Some(taken));
            }
        }
        Ok(None)
    }

    fn fill_table(&mut self, at: usize, table: &Table, counts: &[usize]) -> Result<Taken, Exhausted> {
        let least = self.line.least(at, counts);
        self.budget.spend(table.patterns.len())?;
        for pattern in
            table.patterns.iter().filter(|p| p.counts.iter().zip(&least).all(|(has, least)| has >= least))
        {
            let rest: Vec<_> =
                counts.iter().zip(&pattern.counts).map(|(a, b)| a.saturating_sub(*b)).collect();
            if let Some(mut taken) = self.fill(at + 1, &rest)? {
                let own: Vec<_> = counts.iter().zip(&rest).map(|(before, after)| before - after).collect();
                taken.extend(table.realize(pattern, &own, self.budget)?);
                return Ok(Some(taken));
            }
        }
        Ok(None)
    }
}
