//! The one way through a syntax tree. The library compiles its whole walk anew for each visitor,
//! which takes half a minute of a release build each time.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, ObjectName, Query, ValueWithSpan, VisitMut, VisitorMut};

pub enum Node<'a> {
    Query,
    Table(&'a mut ObjectName),
    Constant(&'a ValueWithSpan),
}

pub fn walk(tree: &mut impl VisitMut, see: &mut dyn FnMut(Node)) {
    _ = tree.visit(&mut Walker(see));
}

struct Walker<'a>(&'a mut dyn FnMut(Node));

impl Walker<'_> {
    fn see(&mut self, node: Node) -> ControlFlow<()> {
        self.0(node);
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Walker<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.see(Node::Query)
    }

    fn post_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<()> {
        self.see(Node::Table(name))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Value(value) = expr { self.see(Node::Constant(value)) } else { ControlFlow::Continue(()) }
    }
}
