//! One request, with all that the phases have made of it.

use hyper::StatusCode;

use super::outlet::Outlet;
use super::route::Route;
use super::worker::Worker;
use crate::beacon::identity::Identity;
use crate::content::BodyHandling;
use crate::intake::{Intake, State};
use crate::lua::{Context, Handler, Phase, Scope, Step};
use crate::request::{Refusal, Reply, Request};
use crate::variables::Values;

/// Why a phase keeps the later ones from running.
pub enum Halt {
    Refused(Refusal),
    /// A script has made the reply.
    Answered,
    /// A script or the content has sent the request to another route.
    Redirected,
    /// A script has ended in an error.
    Failed,
}

impl From<Refusal> for Halt {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The steps that each happen once, though a script may bring some of them on early.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Producing,
    HeadFiltered,
    BodyFiltered,
    Logging,
    Logged,
}

/// The request is on its way to an error page.
#[derive(Clone, Copy)]
pub struct Detour {
    /// What the client gets in place of the page's own.
    pub status: Option<StatusCode>,
    pub refusal: Option<Refusal>,
}

pub struct Exchange {
    pub worker: &'static Worker,
    pub route: Option<&'static Route>,
    /// The route that the request is recorded under: `route`, unless an earlier one has read its events.
    pub home: Option<&'static Route>,
    pub request: Request,
    /// It has reached a route that passes its body on, to PHP or an upstream.
    pub is_for_app: bool,
    pub identity: Identity,
    pub intake: Intake,
    pub values: Values,
    /// Present once a script has run.
    pub script: Option<Box<Context>>,
    pub reply: Reply,
    pub refusal: Option<Refusal>,
    pub detour: Option<Detour>,
    pub outlet: Outlet,
    stage: Stage,
}

impl Exchange {
    /// Boxed at once, because it is large and passes through several hands before its future is pinned.
    #[inline(always)]
    pub fn new(worker: &'static Worker, request: Request) -> Box<Self> {
        Box::write(
            Box::new_uninit(),
            Self {
                worker,
                route: None,
                home: None,
                request,
                is_for_app: false,
                identity: Identity::default(),
                intake: Intake::default(),
                values: Values::default(),
                script: None,
                reply: Reply { headers: worker.spare_headers.take(), ..Reply::default() },
                refusal: None,
                detour: None,
                outlet: Outlet::default(),
                stage: Stage::Producing,
            },
        )
    }

    pub fn choose_route(&mut self) -> Result<(), Refusal> {
        let route = self.worker.gateway.router.choose(&mut self.request)?;
        (self.route, self.request.named_route) = (Some(route), None);
        self.is_for_app |= !matches!(route.body, BodyHandling::InMemory);
        if route.content.rules().is_some() || !self.intake.has_read_events() {
            self.home = Some(route);
        }
        Ok(())
    }

    /// The route, for the phases that run only once there is one.
    pub fn route(&self) -> &'static Route {
        self.route.expect("a route was chosen")
    }

    pub fn has_reached(&self, stage: Stage) -> bool {
        self.stage >= stage
    }

    /// Returns false if it has been there already.
    pub fn enter(&mut self, stage: Stage) -> bool {
        let is_new = !self.has_reached(stage);
        self.stage = if is_new { stage } else { self.stage };
        is_new
    }

    /// What a script may see and change.
    pub fn scope(&mut self) -> Scope<'_> {
        let Self { request, reply, identity, intake, values, script, .. } = self;
        let topics =
            self.home.and_then(|route| route.recording.as_ref()).map_or(&[][..], |recording| &recording.listed);
        let (context, streamed) = (script.get_or_insert_default(), self.outlet.streamed);
        Scope {
            request,
            reply,
            identity,
            intake,
            values,
            context,
            streamed,
            default_type: self.route.and_then(|route| route.default_type.as_ref()),
            topics,
            redaction: &self.worker.gateway.privacy.redaction,
        }
    }

    /// Runs a handler of a phase that cannot wait, if there is one. Returns whether it ran to its end.
    pub fn run_now(&mut self, handler: Option<Handler>) -> Result<bool, Refusal> {
        let Some(handler) = handler else { return Ok(false) };
        match self.worker.lua().run_now(&mut self.scope(), handler) {
            Step::Failed if self.intake.has_read_events() || handler.phase == Phase::Log => return Ok(false),
            Step::Failed => return Err(Refusal::ScriptFailed),
            Step::Exit(-1 | 444) => self.hang_up(),
            Step::Exit(status @ 201..) => self.reply.set_status_page(status),
            _ => {}
        }
        Ok(true)
    }

    /// A script that answers with an error has turned the request's events down.
    pub fn judge_by_status(&mut self) {
        if self.reply.status.as_u16() >= 400 {
            self.intake.set_state(State::Denied);
        } else {
            self.intake.let_pass();
        }
    }

    /// Closes the connection with no reply, or no more of it.
    pub fn hang_up(&mut self) {
        self.reply.status = StatusCode::from_u16(444).expect("a valid status");
        self.outlet.close();
    }

    /// The memory that it takes, which a phase must charge to `request.hold` before it waits.
    pub fn size(&self) -> usize {
        let script = self.script.as_deref().map_or(0, Context::size);
        self.request.size() + self.intake.size() + self.values.size() + script + self.outlet.size()
    }
}
