//! What the public macros expand to.

/// Reads an event macro's input one argument at a time, and then writes the call.
///
/// The state is: the macro's own facts; the site's name and op type, where they are literals; the
/// site's category and level; expressions for them, where they are chosen at run time; the `step:`
/// and `after:` options; the options seen; the attributes; and the names of the fields.
#[doc(hidden)]
#[macro_export]
macro_rules! __event {
    (@name [$macro:literal $($facts:tt)*] $second:tt $($key:ident : $($rest:tt)*)?) => {
        ::core::compile_error!(::core::concat!("the name comes first: write `", $macro, "!(\"name\", ...)`"))
    };
    (@name $facts:tt $second:tt $name:literal $(, $($rest:tt)*)?) => {
        $crate::__event!(@second $facts $second [$name] [] $($($rest)*)?)
    };
    (@name $facts:tt $second:tt $name:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(
            @second $facts $second [] [{$crate::__event!(@keyed NAME NAME $name)}] $($($rest)*)?
        )
    };

    (@second $facts:tt [] $name:tt $args:tt $($rest:tt)*) => { $crate::__event!(@start $facts $name [] $args $($rest)*) };
    (@second $facts:tt [$second:ident] $name:tt $args:tt $key:ident = $($rest:tt)*) => {
        $crate::__event!(@second $facts [$second] $name $args)
    };
    (@second [$macro:literal $($facts:tt)*] [$second:ident] $name:tt $args:tt $($key:ident : $($rest:tt)*)?) => {
        ::core::compile_error!(::core::concat!(
            "`", ::core::stringify!($second), "` is missing: write `", $macro, "!(name, ", ::core::stringify!($second), ")`"
        ))
    };
    (@second $facts:tt [op_type] $name:tt $args:tt $op_type:literal $(, $($rest:tt)*)?) => {
        $crate::__event!(@start $facts $name [$op_type] $args $($($rest)*)?)
    };
    (@second $facts:tt [op_type] $name:tt [$($args:tt)*] $op_type:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(
            @start $facts $name [] [$($args)* {$crate::__event!(@keyed OP_TYPE NAME $op_type)}]
            $($($rest)*)?
        )
    };
    (@second $facts:tt [value] $name:tt [$($args:tt)*] $value:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(
            @start $facts $name [] [$($args)* {$crate::__event!(@keyed VALUE ANY $value)}]
            $($($rest)*)?
        )
    };

    (@start [$macro:literal $kind:ident $category:ident $call:ident $required:tt $step:tt] $name:tt $op_type:tt $args:tt $($rest:tt)*) => {
        $crate::__event!(@next [$macro $kind $call $required $name $op_type] [$category] [{1}] $step [] [] $args [] $($rest)*)
    };

    (@next $site:tt $c:tt $l:tt $s:tt $a:tt [$($seen:tt)*] $args:tt $f:tt category: $category:ident $(, $($rest:tt)*)?) => {
        $crate::__event!(@next $site [$category] $l $s $a [$($seen)* category] $args $f $($($rest)*)?)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt [$($seen:tt)*] $args:tt $f:tt category: $category:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(@next $site [User {$category}] $l $s $a [$($seen)* category] $args $f $($($rest)*)?)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt [$($seen:tt)*] $args:tt $f:tt level: $level:literal $(, $($rest:tt)*)?) => {
        $crate::__event!(@next $site $c [{$level}] $s $a [$($seen)* level] $args $f $($($rest)*)?)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt [$($seen:tt)*] $args:tt $f:tt level: $level:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(@next $site $c [{1} {$crate::__private::level($level)}] $s $a [$($seen)* level] $args $f $($($rest)*)?)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt [$($seen:tt)*] $args:tt $f:tt expensive: $flag:literal $(, $($rest:tt)*)?) => {
        $crate::__event!(@next $site $c [{$crate::__private::level_of_op($flag)}] $s $a [$($seen)* expensive] $args $f $($($rest)*)?)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt [$($seen:tt)*] $args:tt $f:tt expensive: $flag:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(@next $site $c [{1} {$crate::__private::level_of_op($flag)}] $s $a [$($seen)* expensive] $args $f $($($rest)*)?)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt [$($seen:tt)*] $args:tt $f:tt step: $step:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(@next $site $c $l [{$step}] $a [$($seen)* step] $args $f $($($rest)*)?)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt [$($seen:tt)*] $args:tt $f:tt after: $guard:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(@next $site $c $l $s [{$guard} previous] [$($seen)* after] $args $f $($($rest)*)?)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt [$($seen:tt)*] [$($args:tt)*] $f:tt $key:ident : $value:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(@next $site $c $l $s $a [$($seen)* $key] [$($args)* {$crate::__event!(@option $key $value)}] $f $($($rest)*)?)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt $seen:tt $args:tt $f:tt $key:ident = $($rest:tt)*) => {
        $crate::__event!(@field $site $c $l $s $a $seen $args $f {::core::stringify!($key)} $($rest)*)
    };
    (@next $site:tt $c:tt $l:tt $s:tt $a:tt $seen:tt $args:tt $f:tt $key:literal = $($rest:tt)*) => {
        $crate::__event!(@field $site $c $l $s $a $seen $args $f {$key} $($rest)*)
    };
    (@field $site:tt $c:tt $l:tt $s:tt $a:tt $seen:tt [$($args:tt)*] [$({$field:expr})*] $key:tt $value:expr $(, $($rest:tt)*)?) => {
        $crate::__event!(
            @next $site $c $l $s $a $seen
            [$($args)* {$crate::__private::Keyed::<
                { $crate::__private::key::SITE_FIELD + <[&str]>::len(&[$($field),*]) as u32 },
                { $crate::__private::ANY },
                _,
            >::new(&$value)}]
            [$({$field})* $key] $($($rest)*)?
        )
    };
    (@option $key:ident $value:expr) => {
        $crate::__private::Keyed::<
            { $crate::__private::option_key(::core::stringify!($key)) },
            { $crate::__private::option_class(::core::stringify!($key)) },
            _,
        >::new(&$value)
    };
    (@keyed $key:ident $class:ident $value:expr) => {
        $crate::__private::Keyed::<{ $crate::__private::key::$key }, { $crate::__private::$class }, _>::new(&$value)
    };
    (@pairs) => { () };
    (@pairs {$first:expr} $($rest:tt)*) => { ($first, $crate::__event!(@pairs $($rest)*)) };

    (
        @next [$macro:literal $kind:ident {step $id:tt $session:tt $trace:tt} $required:tt $name:tt $op_type:tt]
        $c:tt $l:tt $s:tt $a:tt $seen:tt [$({$arg:expr})*] $fields:tt
    ) => {{
        let gate = $crate::__private::Gate::load($crate::Category::Step);
        if gate.is_open(1) && { $crate::__private::cold(); $crate::__private::settled(gate, $crate::Category::Step).is_open(1) } {
            let (mut step, route) = $crate::__private::enter_step(
                $crate::__event!(@value $id),
                $crate::__event!(@value $session),
                $crate::__event!(@value $trace),
            );
            if route.is_on() {
                $crate::__private::record_step(
                    &mut step,
                    $crate::__event!(@site $macro $kind Step {1} $required $name $op_type $seen $fields),
                    route,
                    $crate::__event!(@pairs $({$arg})*),
                );
            }
            step
        } else {
            <$crate::Step as ::core::default::Default>::default()
        }
    }};
    (
        @next [$macro:literal $kind:ident $call:ident $required:tt $name:tt $op_type:tt]
        [$category:ident $({$chosen_category:expr})?] [{$level:expr} $({$chosen_level:expr})?]
        [$({$step:expr})?] [$({$after:expr} $previous:ident)?] $seen:tt [$({$arg:expr})*] $fields:tt
    ) => {{
        $(let $previous: $crate::Span = $after;)?
        let wanted = if $crate::__private::COMPILED_IN {
            #[allow(unused_parens)]
            let category: $crate::Category = $crate::__event!(@value $({$chosen_category})? {$crate::Category::$category});
            #[allow(unused_parens)]
            let level: u8 = $crate::__event!(@value $({$chosen_level})? {$level});
            let gate = $crate::__private::Gate::load(category);
            if gate.is_open(level) {
                $crate::__private::cold();
                let (gate, in_step) = $crate::__event!(@enter gate category level $({$step})?);
                let route = $crate::__private::Route::new(gate, category, level);
                if route.is_on() { ::core::option::Option::Some((route, category, level, in_step)) } else { ::core::option::Option::None }
            } else {
                ::core::option::Option::None
            }
        } else {
            ::core::option::Option::None
        };
        match wanted {
            ::core::option::Option::Some((route, _category, _level, _in_step)) => $crate::__event!(@call $call $($previous)?)(
                $crate::__event!(@site $macro $kind $category {$level} $required $name $op_type $seen $fields),
                route,
                $crate::__event!(
                    // These come first, since a copy in a slot loses its last attributes.
                    @pairs $({$crate::__event!(@chosen CATEGORY _category $chosen_category)})?
                    $({$crate::__event!(@chosen LEVEL _level $chosen_level)})?
                    $({$arg})*
                ),
                $($previous)?
            ),
            ::core::option::Option::None => {
                $(::core::mem::drop($previous);)?
                ::core::default::Default::default()
            }
        }
    }};
    (@next [$macro:literal $($site:tt)*] $($rest:tt)*) => {
        ::core::compile_error!(::core::concat!(
            "after the positional arguments of `", $macro, "!`, write `option: value` or `field = value`, with commas between"
        ))
    };

    (@enter $gate:ident $category:ident $level:ident) => { ($gate, ()) };
    (@enter $gate:ident $category:ident $level:ident {$step:expr}) => {
        match $crate::__private::settled($gate, $category) {
            gate if gate.is_open($level) => (gate, $crate::__private::AsStep::as_step(&$step).enter_for_event()),
            gate => (gate, <$crate::__private::InStep as ::core::default::Default>::default()),
        }
    };
    (@value {$first:expr} $($other:tt)?) => { $first };
    (@call $call:ident) => { $crate::__private::$call };
    (@call $call:ident $previous:ident) => { $crate::__private::begin_after };
    (@chosen $key:ident $value:ident $source:expr) => {
        $crate::__event!(@keyed $key ANY $value as u64)
    };

    (
        @site $macro:literal $kind:ident $category:ident {$level:expr} [$($required:literal)*]
        [$($name:literal)?] [$($op_type:literal)?] [$($seen:ident)*] [$({$field:expr})*]
    ) => {{
        static SITE: $crate::__private::Site = {
            let (kind, level): ($crate::EventKind, u8) = ($crate::EventKind::$kind, $level);
            let fields: &[&str] = &[$($field),*];
            let _options: &[&str] = &[$(::core::stringify!($seen)),*];
            ::core::assert!(::core::matches!(level, 1..=4), "write a level from 1 to 4");
            ::core::assert!(fields.len() <= $crate::__private::MAX_FIELDS, "a macro takes at most 16 fields; add more with the guard's `field` method");
            $(::core::assert!(
                $crate::__private::takes(kind, ::core::stringify!($seen)),
                ::core::concat!("`", $macro, "!` has no option `", ::core::stringify!($seen), ":`; for a field, write `", ::core::stringify!($seen), " = value`")
            );)*
            $(::core::assert!(
                !$crate::__private::is_reserved(kind, $field),
                "{}", ::core::concat!("`", $field, "` is an option of `", $macro, "!`: write `", $field, ": value`")
            );)*
            $(::core::assert!(
                $crate::__private::contains(_options, $required),
                ::core::concat!("`", $macro, "!` needs the option `", $required, ": value`")
            );)*
            let place = ::core::option::Option::Some((::core::file!(), ::core::line!()));
            $crate::__private::Site::new(kind, $crate::Category::$category, level, &[$($name)?], &[$($op_type)?], fields, place)
        };
        &SITE
    }};
}

/// Takes `session:` and `trace:` out of a step's input, and passes the rest on.
#[doc(hidden)]
#[macro_export]
macro_rules! __step {
    ($id:tt $session:tt $trace:tt $others:tt session: $name:expr $(, $($rest:tt)*)?) => {
        $crate::__step!($id {$crate::__private::session(&$name)} $trace $others $($($rest)*)?)
    };
    ($id:tt $session:tt $trace:tt $others:tt trace: $level:expr $(, $($rest:tt)*)?) => {
        $crate::__step!($id $session {::core::convert::Into::into($level)} $others $($($rest)*)?)
    };
    ($id:tt $session:tt $trace:tt [$($others:tt)*] $key:tt $separator:tt $value:expr $(, $($rest:tt)*)?) => {
        $crate::__step!($id $session $trace [$($others)* $key $separator $value,] $($($rest)*)?)
    };
    ($id:tt $session:tt $trace:tt [$($others:tt)*] $($rest:tt)*) => {
        $crate::__event!(
            @next ["step" Step {step $id $session $trace} [] ["step"] []] [Step] [{1}] [] [] [] [] [] $($others)* $($rest)*
        )
    };
}

/// Reads the options of `enabled!`.
#[doc(hidden)]
#[macro_export]
macro_rules! __enabled {
    ($c:tt $l:tt category: $category:ident $(, $($rest:tt)*)?) => {
        $crate::__enabled!({$crate::Category::$category} $l $($($rest)*)?)
    };
    ($c:tt $l:tt category: $category:expr $(, $($rest:tt)*)?) => { $crate::__enabled!({$category} $l $($($rest)*)?) };
    ($c:tt $l:tt level: $level:literal $(, $($rest:tt)*)?) => {{
        const _: () = ::core::assert!(::core::matches!($level, 1..=4), "write a level from 1 to 4");
        $crate::__enabled!($c {$level} $($($rest)*)?)
    }};
    ($c:tt $l:tt level: $level:expr $(, $($rest:tt)*)?) => {
        $crate::__enabled!($c {$crate::__private::level($level)} $($($rest)*)?)
    };
    ({$category:expr} {$level:expr}) => {
        ($crate::__private::COMPILED_IN && {
            #[allow(unused_parens)]
            let (category, level): ($crate::Category, u8) = ($category, $level);
            let gate = $crate::__private::Gate::load(category);
            gate.is_open(level) && $crate::__private::is_wanted(gate, category, level)
        })
    };
    ($($other:tt)*) => { ::core::compile_error!("write `enabled!(category: Compute, level: 2)`, with either option or both") };
}
