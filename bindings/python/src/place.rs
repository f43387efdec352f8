//! Where in the program an event comes from. A **place** is one instruction of a code object, or a decorated function.
//!
//! Python has no statics to keep a call site in, so each place keeps that of its last call.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::call::{Call, Key, Signature};
use crate::hooks;
use crate::py::{Frame, Guarded, Object, Result};
use crate::site::{Description, Site};

/// A program that compiles code without end must not keep it all alive.
const MOST_PLACES: usize = 1 << 16;

/// By the address of the code, and the offset of the instruction.
type Places = FxHashMap<(usize, i32), Rc<Place>>;

static PLACES: Guarded<RefCell<Places>> = Guarded(RefCell::new(Places::with_hasher(FxBuildHasher)));

#[derive(Default)]
pub(crate) struct Place {
    /// Keeps the address from being used again.
    _code: Option<Object>,
    location: Option<(String, u32)>,
    /// Whether the block may be a caller's, or be suspended.
    is_unusual: bool,
    suspends: bool,
    last: RefCell<Option<Shape>>,
}

/// What decides a call's site.
struct Shape {
    signature: &'static Signature,
    category: u32,
    level: u32,
    /// A name is part of the site until the place is seen with another. From then on each event has it as a value.
    name: Option<Object>,
    keys: Vec<Key>,
    site: Site,
}

impl Shape {
    #[inline]
    fn fits(&self, call: &Call) -> bool {
        std::ptr::eq(self.signature, call.signature)
            && (self.category, self.level, self.keys.len()) == (call.category, call.level, call.values.len())
            && self.name.as_ref().is_none_or(|own| call.name.as_ref().is_some_and(|name| own.is(name)))
            && self.keys.iter().zip(&call.values).all(|(own, (key, _))| own.is(key))
    }
}

impl Place {
    /// That of a decorated function, whose code is `None` if it is not written in Python.
    pub(crate) fn of_function(code: &Object) -> Result<Rc<Self>> {
        if code.is_none() { Ok(Rc::default()) } else { Self::find(code, -1, None) }
    }

    #[inline(always)]
    fn of_frame(frame: &Frame) -> Result<Rc<Self>> {
        Self::find(&frame.code()?, frame.instruction()?, Some(frame))
    }

    #[inline(always)]
    fn find(code: &Object, offset: i32, frame: Option<&Frame>) -> Result<Rc<Self>> {
        let key = (code.as_ptr().addr(), offset);
        let known = PLACES.borrow().get(&key).cloned();
        known.map_or_else(|| Self::add(key, code, frame), Ok)
    }

    #[cold]
    fn add(key: (usize, i32), code: &Object, frame: Option<&Frame>) -> Result<Rc<Self>> {
        let found = hooks::blocks(c"describe", &[code, frame.map_or(&Object::none(), |frame| &frame.0)])?;
        let line = found.item(1)?.as_integer().unwrap_or(0) as u32;
        let place = Rc::new(Self {
            _code: Some(code.clone()),
            location: found.item(0)?.as_text().map(|file| (file.to_owned(), line)),
            is_unusual: found.item(2)?.as_bool() == Some(true),
            suspends: found.item(3)?.as_bool() == Some(true),
            last: RefCell::default(),
        });
        // What is taken out can run Python code as it drops, so it outlives the borrows.
        let is_full = PLACES.borrow().len() >= MOST_PLACES;
        let _forgotten = is_full.then(|| PLACES.take());
        let _replaced = PLACES.borrow_mut().insert(key, place.clone());
        Ok(place)
    }

    /// The site of a call, and the name that has to be its first value, if any.
    #[inline(always)]
    pub(crate) fn site<'a>(&self, call: &'a Call) -> (Site, Option<&'a Object>) {
        let known =
            self.last.borrow().as_ref().filter(|last| last.fits(call)).map(|last| (last.site, last.name.is_some()));
        let (site, has_name) = known.unwrap_or_else(|| self.register(call));
        (site, call.name.as_ref().filter(|_| !has_name))
    }

    #[cold]
    fn register(&self, call: &Call) -> (Site, bool) {
        let last = self.last.take();
        let is_steady =
            |name: &&Object| last.as_ref().is_none_or(|last| last.name.as_ref().is_some_and(|it| it.is(name)));
        let name =
            call.name.as_ref().filter(is_steady).filter(|name| name.as_text().is_some_and(|it| !it.contains('\0')));
        let mut description = Description {
            kind: call.signature.kind,
            category: call.category,
            level: call.level,
            name: name.and_then(Object::as_text),
            options: if call.name.is_some() && name.is_none() { vec!["name"] } else { Vec::new() },
            location: self.location.as_ref().map(|(file, line)| (file.as_str(), *line)),
            ..Description::default()
        };
        for (key, _) in &call.values {
            match key {
                Key::Option(option) => description.options.push(option.trim_end_matches('_')),
                Key::Field(field) => description.fields.push(field.as_text().unwrap_or("\u{fffd}")),
            }
        }
        let (site, keys) =
            (Site::register(&description, None), call.values.iter().map(|(key, _)| key.clone()).collect());
        let Call { signature, category, level, .. } = *call;
        self.last.replace(Some(Shape { signature, category, level, name: name.cloned(), keys, site }));
        (site, name.is_some())
    }
}

/// The Python code that is entering a block or recording a point.
pub(crate) struct Caller {
    /// There is none if C code called, on a thread of its own.
    pub(crate) frame: Option<Frame>,
    pub(crate) place: Rc<Place>,
    /// The frame of the block, if it has an `await` or a `yield`.
    pub(crate) suspendable: Option<Frame>,
}

impl Caller {
    #[inline]
    pub(crate) fn find() -> Result<Self> {
        hooks::name_thread()?;
        let frame = Frame::current();
        let place = frame.as_ref().map_or_else(|| Ok(Rc::default()), Place::of_frame)?;
        Ok(Self { frame, place, suspendable: None })
    }

    /// Does as [`Self::find`], and looks through code such as `contextlib` that enters the block for another.
    #[inline]
    pub(crate) fn of_block() -> Result<Self> {
        let mut caller = Self::find()?;
        if let Some(frame) = caller.frame.as_ref().filter(|_| caller.place.is_unusual) {
            let owner = Frame(hooks::blocks(c"owner", &[&frame.0])?);
            caller.place = Place::of_frame(&owner)?;
            caller.suspendable = caller.place.suspends.then_some(owner);
        }
        Ok(caller)
    }
}
