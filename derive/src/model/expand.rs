//! Writes `impl Model` and the column constants.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::Type;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::parse::{Conversion, Field, Model, Role};
use super::validate::Index;

pub(super) fn model(model: &Model<'_>, indexes: &[Index]) -> TokenStream {
    let ident = &model.input.ident;
    let key: Vec<_> = indexes[0].fields.iter().map(|&position| &model.fields[position]).collect();
    let key_types: Vec<_> = key.iter().map(|field| &field.ty).collect();
    let key_type = match key_types[..] {
        [] => quote!(::core::convert::Infallible),
        [ty] => quote!(#ty),
        _ => quote!((#(#key_types),*)),
    };
    let definition = definition(model, indexes);
    let positions: Vec<_> = (0..model.fields.len()).collect();
    let idents: Vec<_> = model.fields.iter().map(|field| field.ident).collect();
    let (encoders, decoders) =
        (model.fields.iter().map(encoder), model.fields.iter().enumerate().map(decoded));
    let skipped = &model.skipped;
    let constants = model.fields.iter().enumerate().map(constant);
    let checks = type_checks(model, &key);
    quote! {
        #[automatically_derived]
        impl ::rapidash::Model for #ident {
            type Key = #key_type;

            const DEF: &'static ::rapidash::__private::ModelDef = &#definition;

            #[inline]
            fn value(&self, field: usize) -> ::rapidash::Value<'_> {
                match field {
                    #(#positions => #encoders(&self.#idents),)*
                    _ => ::rapidash::Value::Null,
                }
            }

            #[inline]
            fn from_values(row: &[::rapidash::Value<'_>]) -> ::rapidash::Result<Self> {
                // Not `Self::DEF`, which would be the column constant of a field called `def`.
                let def = <Self as ::rapidash::Model>::DEF;
                ::core::result::Result::Ok(Self {
                    #(#idents: #decoders,)*
                    #(#skipped: ::core::default::Default::default(),)*
                })
            }
        }

        #[allow(dead_code)]
        impl #ident {
            #(#constants)*
        }

        #checks
    }
}

/// A function from a reference to the field to its value.
pub(super) fn encoder(field: &Field<'_>) -> TokenStream {
    let (ty, support) = (&field.ty, quote!(::rapidash::__private::support));
    match &field.conversion {
        Conversion::None => quote!(<#ty as ::rapidash::Field>::to_value),
        Conversion::TryFrom { mapping, .. } => quote!(#mapping::encode),
        Conversion::Json => quote!(#support::json::write),
        Conversion::NullableJson => quote!(#support::json::write_nullable),
    }
}

fn decoded((position, field): (usize, &Field<'_>)) -> TokenStream {
    let (ty, arguments) = (&field.ty, quote!((row, #position, def)?));
    let decoded = quote!(::rapidash::__private::decode::<#ty> #arguments);
    match &field.conversion {
        Conversion::None => decoded,
        Conversion::TryFrom { mapping, .. } => quote!(#mapping::decode #arguments),
        Conversion::Json => quote!(#decoded.0),
        Conversion::NullableJson => quote!(#decoded.map(|json| json.0)),
    }
}

fn optional(text: Option<&String>) -> TokenStream {
    text.map_or(
        quote!(::core::option::Option::None),
        |text| quote!(::core::option::Option::Some(#text)),
    )
}

fn definition(model: &Model<'_>, indexes: &[Index]) -> TokenStream {
    let name = model.input.ident.unraw().to_string();
    let table = &model.table;
    let schema = optional(model.schema.as_ref());
    let fields = model.fields.iter().map(
        |Field { input, ty, name, column, role, secret, stored_as, conversion, .. }| {
            let via = match conversion {
                Conversion::TryFrom { via_kind, .. } => Some(quote!(.via(#via_kind))),
                _ => None,
            };
            let (type_name, stored_as) = (spelling(&input.ty), optional(stored_as.as_ref()));
            let role = match role {
                Role::Given => quote!(Given),
                Role::Default => quote!(Default),
                Role::Generated => quote!(Generated),
                Role::Version => quote!(Version),
            };
            quote!(::rapidash::__private::FieldDef {
                name: #name,
                column: #column,
                type_name: #type_name,
                ty: ::rapidash::FieldType::of::<#ty>() #via,
                role: ::rapidash::__private::Role::#role,
                secret: #secret,
                stored_as: #stored_as,
            })
        },
    );
    let indexes = indexes.iter().map(|Index { fields, unique }| {
        quote!(::rapidash::__private::IndexDef { fields: &[#(#fields),*], unique: #unique })
    });
    quote!(::rapidash::__private::ModelDef {
        name: #name,
        schema: #schema,
        table: #table,
        fields: &[#(#fields),*],
        indexes: &[#(#indexes),*],
    })
}

fn constant((position, field): (usize, &Field<'_>)) -> TokenStream {
    let (vis, ty) = (&field.input.vis, &field.ty);
    let name = format_ident!("{}", field.name.to_uppercase(), span = generated_at(field.ident));
    let doc = format!("The column of the `{}` field.", field.name);
    quote! {
        #[doc = #doc]
        #vis const #name: ::rapidash::Column<Self, #ty> = ::rapidash::Column::new(#position);
    }
}

/// Constant assertions see through aliases and newtypes, which a macro cannot.
fn type_checks(model: &Model<'_>, key: &[&Field<'_>]) -> TokenStream {
    let mut checks = TokenStream::new();
    for field in key {
        let ty = &field.ty;
        let message = format!("`{}` is in the primary key, so remove its `Option`", field.name);
        checks.extend(quote_spanned! {generated_at(ty)=>
            const _: () = ::core::assert!(!<#ty as ::rapidash::Field>::NULLABLE, #message);
        });
    }
    for field in model.fields.iter().filter(|field| field.role == Role::Version) {
        let ty = &field.ty;
        let message =
            format!("`{}` is a `version`, so make it an integer with no `Option`", field.name);
        checks.extend(quote_spanned! {generated_at(ty)=>
            const _: () = ::core::assert!(::rapidash::__private::support::is_counter::<#ty>(), #message);
        });
    }
    checks
}

/// Points errors at the user's tokens, while lints still see generated code.
pub(super) fn generated_at(tokens: &impl Spanned) -> Span {
    Span::call_site().located_at(tokens.span())
}

/// The type as a person writes it, without the spaces that printing tokens may add.
fn spelling(ty: &Type) -> String {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut text = String::new();
    for piece in ty.to_token_stream().to_string().split_whitespace() {
        if text.ends_with([',', ';']) || (text.ends_with(is_word) && piece.starts_with(is_word)) {
            text.push(' ');
        }
        text.push_str(piece);
    }
    text
}
