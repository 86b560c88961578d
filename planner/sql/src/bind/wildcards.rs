//! `*` and `table.*`, with EXCLUDE, REPLACE and RENAME.

use sqlparser::ast::{ExcludeSelectItem, Ident, RenameSelectItem, WildcardAdditionalOptions};

use super::scope::Visible;
use super::{Binder, Typed, same_name};
use crate::error::{Result, SqlError, refuse};

impl Binder<'_> {
    pub(super) fn wildcard(
        &mut self,
        table: Option<&Ident>,
        options: &WildcardAdditionalOptions,
    ) -> Result<Vec<(String, Typed)>> {
        let WildcardAdditionalOptions {
            wildcard_token,
            opt_ilike,
            opt_exclude,
            opt_except,
            opt_replace,
            opt_rename,
            opt_alias,
        } = options;
        refuse(&[(opt_ilike.is_some(), "* ILIKE"), (opt_alias.is_some(), "an alias for *")])?;
        let in_reach = |column: &&Visible| table.map_or(!column.merged, |table| column.is_in(&table.value));
        let mut columns: Vec<(Option<_>, String, Typed)> = self
            .frame()
            .columns
            .iter()
            .filter(in_reach)
            .map(|column| (column.table.clone(), column.name.clone(), column.value()))
            .collect();
        if columns.is_empty() {
            let Some(table) = table else {
                return Err(SqlError::new("* needs a FROM clause").at(wildcard_token.0.span));
            };
            let missing =
                || SqlError::new(format!("there is no table \"{}\" in the FROM clause", table.value)).at(table.span);
            let record = self.name(std::slice::from_ref(table)).map_err(|_| missing())?;
            let arrow::datatypes::DataType::Struct(fields) = &record.data_type else { return Err(missing()) };
            for field in fields {
                columns.push((None, field.name().clone(), self.member(self.copy(&record)?, field.name())?));
            }
        }
        let names: Vec<String> = columns.iter().map(|(_, name, _)| name.clone()).collect();
        let missing = |name: &Ident| {
            SqlError::new(format!("* has no column \"{}\"", name.value)).suggest(&name.value, &names).at(name.span)
        };

        let excluded = match opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        let excluded = excluded.iter().filter_map(|name| {
            let mut parts = name.0.iter().rev().filter_map(|part| part.as_ident());
            parts.next().map(|name| (parts.next(), name))
        });
        let excepted =
            opt_except.iter().flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements));
        for (table, name) in excluded.chain(excepted.map(|name| (None, name))) {
            let before = columns.len();
            columns.retain(|(own, column, _)| {
                let in_table = table.is_none_or(|table| own.as_ref().is_some_and(|own| same_name(own, &table.value)));
                !(in_table && same_name(column, &name.value))
            });
            if columns.len() == before {
                return Err(missing(name));
            }
        }

        let mut columns: Vec<(String, Typed)> = columns.into_iter().map(|(_, name, value)| (name, value)).collect();
        let place = |columns: &[(String, Typed)], name: &Ident| {
            columns.iter().position(|(column, _)| same_name(column, &name.value)).ok_or_else(|| missing(name))
        };
        for replacement in opt_replace.iter().flat_map(|replace| &replace.items) {
            let at = place(&columns, &replacement.column_name)?;
            columns[at].1 = self.expr(&replacement.expr)?;
        }
        let renames = match opt_rename {
            Some(RenameSelectItem::Single(rename)) => std::slice::from_ref(rename),
            Some(RenameSelectItem::Multiple(renames)) => renames,
            None => &[],
        };
        let places = renames.iter().map(|rename| place(&columns, &rename.ident)).collect::<Result<Vec<_>>>()?;
        for (at, rename) in places.into_iter().zip(renames) {
            columns[at].0.clone_from(&rename.alias.value);
        }
        Ok(columns)
    }
}
