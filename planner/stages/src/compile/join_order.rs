//! Orders a tree of inner joins by estimated cost, whatever the order of its FROM clause.
//!
//! The tree is flattened into inputs and tests over columns numbered across all inputs. Columns
//! that are tested equal form a class, and any two inputs that share a class can be joined on it.

use datafusion_common::JoinType;
use datafusion_expr::LogicalPlan;
use mapfold_job::{Comparison, Expr, JoinKind};

use super::expr::unaliased;
use super::flow::{Attribute, Flow};
use super::join::Test;
use super::{Compiler, estimate};
use crate::Result;

/// Every order of this many parts is tried; more are first joined greedily.
const MAX_EXHAUSTIVE: usize = 8;
/// A bit for each input.
type Set = u128;

/// Whether a node is an inner join, or only filters or picks the columns of one.
pub(super) fn is_join_tree(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(join) => join.join_type == JoinType::Inner,
        LogicalPlan::Filter(filter) => !filter.predicate.is_volatile() && is_join_tree(&filter.input),
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().all(|expr| unaliased(expr).try_as_col().is_some()) && is_join_tree(&projection.input)
        }
        _ => false,
    }
}

#[derive(Default)]
struct Graph {
    inputs: Vec<Option<Flow>>,
    rows: Vec<f64>,
    columns: Vec<Attribute>,
    /// Each column's input.
    owners: Vec<usize>,
    /// Columns that are all equal.
    classes: Vec<Vec<usize>>,
    edges: Vec<Edge>,
}

/// A test that is not in a class.
struct Edge {
    test: Test,
    reads: Set,
    /// What each side of an equality reads.
    sides: Option<(Set, Set)>,
    passing: f64,
}

#[derive(Clone)]
struct Plan {
    set: Set,
    rows: f64,
    cost: f64,
    parts: Option<std::rc::Rc<[Plan; 2]>>,
}

impl Compiler<'_> {
    pub(super) fn join_tree(&mut self, plan: &LogicalPlan) -> Result<Flow> {
        let (mut graph, mut tests) = (Graph::default(), Vec::new());
        let output = self.flatten(plan, 0, &mut graph, &mut tests)?;
        graph.connect(tests);
        let (mut flow, ids) = self.build(&graph.best_plan(), &mut graph, &output);
        flow.select(&output.iter().map(|&id| position(&ids, id)).collect::<Vec<_>>());
        Ok(flow)
    }

    /// Returns the numbers of the plan's columns. `pending` inputs are still to come after it.
    fn flatten(
        &mut self,
        plan: &LogicalPlan,
        pending: usize,
        graph: &mut Graph,
        tests: &mut Vec<Test>,
    ) -> Result<Vec<usize>> {
        let described =
            |graph: &Graph, ids: &[usize]| ids.iter().map(|&id| graph.columns[id].clone()).collect::<Vec<_>>();
        let has_room = graph.inputs.len() + pending + 2 <= Set::BITS as usize;
        let (ids, found) = match plan {
            _ if !has_room || !is_join_tree(plan) => return Ok(graph.add(self.flow(plan)?)),
            LogicalPlan::Join(join) => {
                let mut ids = self.flatten(&join.left, pending + 1, graph, tests)?;
                ids.extend(self.flatten(&join.right, pending, graph, tests)?);
                let found = self.join_tests(join, &described(graph, &ids))?;
                (ids, found)
            }
            LogicalPlan::Filter(filter) => {
                let ids = self.flatten(&filter.input, pending, graph, tests)?;
                let found = self.tests(&filter.predicate, filter.input.schema(), &described(graph, &ids))?;
                (ids, found)
            }
            LogicalPlan::Projection(projection) => {
                let ids = self.flatten(&projection.input, pending, graph, tests)?;
                let picked = projection.expr.iter().filter_map(|expr| unaliased(expr).try_as_col());
                return picked.map(|column| Ok(ids[projection.input.schema().index_of_column(column)?])).collect();
            }
            _ => unreachable!("it is a join tree"),
        };
        tests.extend(found.into_iter().map(|test| Test { expr: test.expr.moved(|index| ids[index]), ..test }));
        Ok(ids)
    }

    /// Returns a flow and the numbers of its columns: those in `output`, and those of later joins.
    fn build(&mut self, plan: &Plan, graph: &mut Graph, output: &[usize]) -> (Flow, Vec<usize>) {
        let (mut flow, ids) = match plan.parts.as_deref() {
            None => {
                let input = plan.set.trailing_zeros() as usize;
                let ids = (0..graph.owners.len()).filter(|&id| graph.owners[id] == input).collect();
                (graph.inputs[input].take().expect("each input is joined once"), ids)
            }
            Some([a, b]) => {
                let ((left, mut ids), (right, more)) = (self.build(a, graph, output), self.build(b, graph, output));
                let mut tests: Vec<Test> = graph.edges_between(a.set, b.set).map(|edge| edge.test.clone()).collect();
                for class in &graph.classes {
                    let member = |ids: &[usize]| class.iter().copied().find(|id| ids.contains(id));
                    tests.extend(member(&ids).zip(member(&more)).map(|(ours, theirs)| graph.equality(ours, theirs)));
                }
                ids.extend(more);
                let placed = |test: Test| Test { expr: test.expr.moved(|id| position(&ids, id)), ..test };
                (self.join(JoinKind::Inner, left, right, tests.into_iter().map(placed).collect(), Some(plan.rows)), ids)
            }
        };
        let mut needed = output.to_vec();
        for edge in graph.edges.iter().filter(|edge| edge.reads & !plan.set != 0) {
            needed.extend(edge.test.expr.columns().iter().map(|column| column.index));
        }
        for class in graph.classes.iter().filter(|class| graph.set_of(class.iter().copied()) & !plan.set != 0) {
            let present = class.iter().filter(|id| ids.contains(id));
            needed.extend(present.max_by_key(|id| needed.contains(id)));
        }
        let kept: Vec<usize> = (0..ids.len()).filter(|&index| needed.contains(&ids[index])).collect();
        flow.select(&kept);
        (flow, kept.into_iter().map(|index| ids[index]).collect())
    }
}

fn position(ids: &[usize], id: usize) -> usize {
    ids.iter().position(|&other| other == id).expect("a column is kept while it is needed")
}

impl Graph {
    fn add(&mut self, flow: Flow) -> Vec<usize> {
        let first = self.columns.len();
        self.columns.extend(flow.columns.iter().cloned());
        self.owners.resize(self.columns.len(), self.inputs.len());
        self.rows.push(flow.rows);
        self.inputs.push(Some(flow));
        (first..self.columns.len()).collect()
    }

    fn set_of(&self, ids: impl Iterator<Item = usize>) -> Set {
        ids.fold(0, |set, id| set | (1 << self.owners[id]))
    }

    fn reads(&self, expr: &Expr) -> Set {
        self.set_of(expr.columns().iter().map(|column| column.index))
    }

    fn equality(&self, a: usize, b: usize) -> Test {
        let column = |id: usize| Expr::Column(self.columns[id].at(id));
        Test {
            expr: column(a).compare(Comparison::Equal, column(b)),
            key_type: Some(self.columns[a].data_type.clone()),
        }
    }

    /// Sorts the tests into classes, filters on single inputs, and edges.
    fn connect(&mut self, tests: Vec<Test>) {
        let mut rest = Vec::new();
        for test in tests {
            match &test.expr {
                Expr::Compare(a, Comparison::Equal, b)
                    if let Some((a, b)) = a.as_column().zip(b.as_column()).filter(|(a, b)| a != b) =>
                {
                    let joined = self.classes.extract_if(.., |class| class.contains(&a) || class.contains(&b));
                    let mut class: Vec<usize> = joined.flatten().chain([a, b]).collect();
                    class.sort_unstable();
                    class.dedup();
                    self.classes.push(class);
                }
                _ => rest.push(test),
            }
        }
        for pair in self.classes.iter().flat_map(|class| class.windows(2)) {
            rest.extend((self.owners[pair[0]] == self.owners[pair[1]]).then(|| self.equality(pair[0], pair[1])));
        }
        for test in rest {
            let reads = self.reads(&test.expr);
            if reads.count_ones() > 1 {
                let sides = test.sides().map(|(a, b)| (self.reads(a), self.reads(b)));
                let keyed = sides
                    .map(|(a, b)| 1.0 / self.rows[a.max(1).ilog2() as usize].min(self.rows[b.max(1).ilog2() as usize]));
                let passing = estimate::share(&test.expr, &self.columns).min(keyed.unwrap_or(1.0).sqrt());
                self.edges.push(Edge { test, reads, sides, passing });
                continue;
            }
            let input = reads.max(1).ilog2() as usize;
            let first = self.owners.partition_point(|&owner| owner < input);
            let flow = self.inputs[input].as_mut().expect("nothing is joined yet");
            flow.filter(vec![test.expr.moved(|id| id - first)]);
            self.rows[input] = flow.rows;
            self.columns[first..][..flow.columns.len()].clone_from_slice(&flow.columns);
        }
    }

    fn edges_between(&self, a: Set, b: Set) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(move |edge| edge.reads & !(a | b) == 0 && edge.reads & a != 0 && edge.reads & b != 0)
    }

    /// Takes the keys of each input as a random part of their class's smallest domain.
    fn estimate(&self, set: Set) -> f64 {
        let has = |input: usize| set & (1 << input) != 0;
        let mut log_rows: f64 =
            (0..self.rows.len()).filter(|&input| has(input)).map(|input| self.rows[input].ln()).sum();
        // For each pair of inputs with a class in common: the product of those classes' domains.
        let mut links: Vec<([usize; 2], f64, f64)> = Vec::new();
        for class in &self.classes {
            let mut members: Vec<usize> = class.iter().copied().filter(|&id| has(self.owners[id])).collect();
            members.dedup_by_key(|id| self.owners[*id]);
            let Some((&first, later)) = members.split_first().filter(|(_, later)| !later.is_empty()) else { continue };
            let domain = members.iter().map(|&id| self.columns[id].domain).fold(f64::MAX, f64::min);
            log_rows += domain.ln() - members.iter().map(|&id| self.columns[id].distinct.max(domain).ln()).sum::<f64>();
            for &id in later {
                let pair = [self.owners[first], self.owners[id]];
                let table_rows = self.columns[first].table_rows.min(self.columns[id].table_rows);
                match links.iter_mut().find(|(other, ..)| *other == pair) {
                    Some((_, product, _)) => *product *= domain,
                    None => links.push((pair, domain, table_rows.max(domain))),
                }
            }
        }
        // Several columns together have no more values than the smaller table has rows.
        log_rows += links.iter().map(|(_, product, table_rows)| (product / table_rows).max(1.0).ln()).sum::<f64>();
        log_rows += self.edges.iter().filter(|edge| edge.reads & !set == 0).map(|edge| edge.passing.ln()).sum::<f64>();
        log_rows.clamp(0.0, 60.0).exp()
    }

    fn combine(&self, a: &Plan, b: &Plan, rows: f64, class_sets: &[Set]) -> f64 {
        /// A row costs this much more to put in a table than to look up or to emit.
        const BUILD: f64 = 4.0;
        let split = |(x, y): (Set, Set)| [(x, y), (y, x)].iter().any(|(x, y)| x & !a.set == 0 && y & !b.set == 0);
        let has_key = class_sets.iter().any(|set| set & a.set != 0 && set & b.set != 0)
            || self.edges_between(a.set, b.set).any(|edge| edge.sides.is_some_and(split));
        let matching = if has_key { a.rows.max(b.rows) / 2.0 } else { a.rows * b.rows * BUILD };
        a.cost + b.cost + rows + matching + BUILD * a.rows.min(b.rows)
    }

    fn best_plan(&self) -> Plan {
        let class_sets: Vec<Set> = self.classes.iter().map(|class| self.set_of(class.iter().copied())).collect();
        let joined = |a: &Plan, b: &Plan, rows, cost| Plan {
            set: a.set | b.set,
            rows,
            cost,
            parts: Some([a.clone(), b.clone()].into()),
        };
        let leaf = |(input, &rows): (usize, &f64)| Plan { set: 1 << input, rows, cost: 0.0, parts: None };
        let mut parts: Vec<Plan> = self.rows.iter().enumerate().map(leaf).collect();
        let mut known = std::collections::HashMap::new();
        while parts.len() > MAX_EXHAUSTIVE {
            let pairs = (0..parts.len()).flat_map(|b| (0..b).map(move |a| (a, b))).map(|(a, b)| {
                let set = parts[a].set | parts[b].set;
                let rows = *known.entry(set).or_insert_with(|| self.estimate(set));
                let is_linked = class_sets.iter().any(|set| set & parts[a].set != 0 && set & parts[b].set != 0);
                // Joins that shrink their larger side come first, and those without a key last.
                (a, b, rows, (!is_linked, rows / parts[a].rows.max(parts[b].rows) + rows.ln() / 100.0))
            });
            let best = pairs.min_by(|x, y| x.3.0.cmp(&y.3.0).then(x.3.1.total_cmp(&y.3.1)));
            let (a, b, rows, _) = best.expect("there are several parts");
            let other = parts.swap_remove(b);
            parts[a] = joined(&parts[a], &other, rows, self.combine(&parts[a], &other, rows, &class_sets));
        }
        // The best plan for each subset of the parts, at the subset's bits less one.
        let mut best: Vec<Plan> = Vec::new();
        for subset in 1usize..1 << parts.len() {
            let lowest = subset & subset.wrapping_neg();
            if subset == lowest {
                best.push(parts[subset.trailing_zeros() as usize].clone());
                continue;
            }
            let rows = self.estimate(best[lowest - 1].set | best[subset - lowest - 1].set);
            let halves = std::iter::successors(Some(subset - lowest), |half| {
                Some((half - 1) & (subset - lowest)).filter(|&half| half > 0)
            });
            let costs = halves
                .map(|half| (&best[subset - half - 1], &best[half - 1]))
                .map(|(a, b)| (a, b, self.combine(a, b, rows, &class_sets)));
            let (a, b, cost) = costs.min_by(|x, y| x.2.total_cmp(&y.2)).expect("a subset of two has a half");
            best.push(joined(a, b, rows, cost));
        }
        best.pop().expect("there is an input")
    }
}
