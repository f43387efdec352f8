//! The attribute that [`steptrace`](https://docs.rs/steptrace) exports as `steptrace::instrument`,
//! with its `attributes` feature.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Expr, ItemFn, ReturnType, Stmt};

#[allow(missing_docs, reason = "it is documented where `steptrace` exports it")]
#[proc_macro_attribute]
pub fn instrument(arguments: proc_macro::TokenStream, item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let item = TokenStream::from(item);
    match expand(arguments.into(), item.clone()) {
        Ok(function) => function.into(),
        // Keeping the item spares its users errors of their own.
        Err(message) => quote!(::core::compile_error!(#message); #item).into(),
    }
}

fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream, &'static str> {
    let mut function: ItemFn = syn::parse2(item).map_err(|_| "`#[instrument]` goes on a function with a body")?;
    if function.sig.constness.is_some() {
        return Err("a `const fn` cannot be recorded: remove `const` or `#[instrument]`");
    }
    let own_name = function.sig.ident.unraw().to_string();
    let region = match &arguments.clone().into_iter().collect::<Vec<_>>()[..] {
        [TokenTree::Ident(key), rest @ ..] if key == "name" && starts_with_separator(rest) => {
            return Err("the name comes first: write `#[instrument(\"name\", ...)]`");
        }
        [TokenTree::Ident(key), TokenTree::Group(_), ..] if key == "skip" || key == "fields" => {
            return Err("only the fields that you list are recorded: write `#[instrument(field = value, ...)]`");
        }
        [_, rest @ ..] if !starts_with_separator(rest) => quote!(::steptrace::region!(#arguments)),
        _ => quote!(::steptrace::region!(#own_name, #arguments)),
    };

    let span = syn::Ident::new("_span", Span::mixed_site());
    let statements = std::mem::take(&mut function.block.stmts);
    let body = if function.sig.asyncness.is_some() {
        let return_type = declare_return_type(&function.sig.output);
        // The fields can borrow the arguments that the body then takes.
        quote! {
            let #span = ::steptrace::Span::detach(#region);
            ::steptrace::FutureExt::in_span(async move { #return_type #(#statements)* }, #span).await
        }
    } else {
        quote!(let #span: ::steptrace::Span = #region; #(#statements)*)
    };
    function.block.stmts.push(Stmt::Expr(Expr::Verbatim(body), None));
    Ok(function.into_token_stream())
}

/// Whether the tokens start with the `:` of an option or the `=` of a field, and not with `::`.
fn starts_with_separator(tokens: &[TokenTree]) -> bool {
    let mark = |index| if let Some(TokenTree::Punct(mark)) = tokens.get(index) { mark.as_char() } else { ' ' };
    mark(0) == '=' || (mark(0) == ':' && mark(1) != ':')
}

/// An async block has no place for its type, which coercions of its results need. It takes the type
/// of its first `return`, so this gives it one that never runs, where the type can be written.
fn declare_return_type(output: &ReturnType) -> TokenStream {
    fn is_unnameable(tokens: TokenStream) -> bool {
        tokens.into_iter().any(|token| match token {
            TokenTree::Ident(word) => word == "impl",
            TokenTree::Punct(mark) => mark.as_char() == '!',
            TokenTree::Group(group) => is_unnameable(group.stream()),
            TokenTree::Literal(_) => false,
        })
    }
    match output {
        ReturnType::Type(_, returned) if !is_unnameable(returned.to_token_stream()) => {
            quote_spanned! {Span::mixed_site()=>
                if let ::core::option::Option::Some(never) = ::core::option::Option::None::<#returned> {
                    return never;
                }
            }
        }
        _ => TokenStream::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misuse_says_what_to_write() {
        let function = quote!(
            fn load() {}
        );
        for (arguments, item, advice) in [
            (
                quote!(),
                quote!(
                    struct Loader;
                ),
                "goes on a function",
            ),
            (quote!(), quote!(const #function), "remove `const`"),
            (quote!(name = "other"), function.clone(), "the name comes first"),
            (quote!(skip(self)), function.clone(), "field = value"),
        ] {
            assert!(expand(arguments, item).unwrap_err().contains(advice));
        }
    }
}
